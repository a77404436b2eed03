#include "cli/inherited.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <csignal>

#include "common/base/failure.h"

namespace pssp::cli {

void tame_inherited_state() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    // It gets the lowest free number, and is opened the wrong way so that using it still fails.
    if (fcntl(stream, F_GETFD) < 0 && open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY) < 0) {
      throw_system_failure("cannot open /dev/null");
    }
  }
  // A closed pipe must be an error that leaves the message unacknowledged and uncharged, not a sudden death.
  std::signal(SIGPIPE, SIG_IGN);
  // While this is ignored, the kernel discards the exit status of jobs.
  std::signal(SIGCHLD, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
}

void require_output() {
  if ((fcntl(STDOUT_FILENO, F_GETFL) & O_ACCMODE) == O_RDONLY) throw Failure("standard output is closed");
}

// With no event asked for, poll() reports only errors and hang-ups.
bool output_is_abandoned() {
  return client::poll_until(Clock::now(), STDOUT_FILENO, 0, nullptr).descriptor;
}

void wait_for_abandoned_output(const client::Signal& signal) {
  for (client::Readiness ready; !ready.descriptor && !ready.signal;) {
    ready = client::poll_until(kNever, STDOUT_FILENO, 0, &signal);
  }
}

bool wait_for_input(Instant deadline, const client::Signal& signal) {
  const client::Readiness ready = client::poll_until(deadline, STDIN_FILENO, POLLIN, &signal);
  return ready.descriptor && !ready.signal;
}

}  // namespace pssp::cli
