#include "cli/job.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "cli/message_output.h"
#include "cli/stop_signals.h"
#include "common/base/failure.h"
#include "common/base/file.h"
#include "common/base/text.h"

namespace pssp::cli {
namespace {

// Unlike a pipe, a file in memory needs no thread to feed it, and lets the job seek or not read at all.
UniqueFd memory_file(std::string_view contents) {
  UniqueFd file(memfd_create("job", MFD_CLOEXEC));
  if (!file) throw_system_failure("cannot create a file for the job");
  write_all(file.get(), contents, "the job's input");
  lseek(file.get(), 0, SEEK_SET);
  return file;
}

std::vector<std::string> job_environment(const Message& message) {
  const std::vector<std::string> own{
      concat("PSSP_TOPIC=", message.topic),
      concat("PSSP_QOS=", message.qos),
      concat("PSSP_OFFSET=", message.offset),
      concat("PSSP_SEQUENCE=", message.sequence),
      concat("PSSP_ATTEMPT=", message.attempt),
      concat("PSSP_REDELIVERED=", message.redelivered ? 1 : 0),
      concat("PSSP_RETAINED=", message.retained ? 1 : 0),
      concat("PSSP_HEADERS=", headers_to_json(message.headers).dump()),
  };
  std::vector<std::string> environment = own;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view inherited = *entry;
    const std::string_view name = inherited.substr(0, inherited.find('=') + 1);
    const auto replaces_it = [&](const std::string& variable) { return variable.starts_with(name); };
    if (std::none_of(own.begin(), own.end(), replaces_it)) environment.emplace_back(inherited);
  }
  return environment;
}

std::vector<char*> null_terminated(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  std::transform(strings.begin(), strings.end(), pointers.begin(),
                 [](std::string& text) { return text.data(); });
  return pointers;
}

// In the child of a program with threads, so it makes only system calls.
[[noreturn]] void become_job(pid_t parent, int input, int output, char** arguments, char** environment) {
  constexpr int kCannotRun = 127;
  setsid();
  // Outside our process group, nothing else would tell the job that this program was killed.
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  // What this program ignores or has inherited as ignored, such as SIGPIPE, would break the job's pipelines.
  for (int number = 1; number < NSIG; ++number) std::signal(number, SIG_DFL);
  if (getppid() == parent && dup2(input, STDIN_FILENO) >= 0 && dup2(output, STDOUT_FILENO) >= 0) {
    execve("/bin/sh", arguments, environment);
  }
  _exit(kCannotRun);
}

void run_shell(const std::string& command, const Message& message, int output) {
  std::vector<std::string> arguments{"sh", "-c", command};
  std::vector<std::string> environment = job_environment(message);
  std::vector<char*> argument_pointers = null_terminated(arguments);
  std::vector<char*> environment_pointers = null_terminated(environment);
  UniqueFd input = memory_file(message.payload);
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) throw_system_failure("cannot start /bin/sh");
  if (child == 0)
    become_job(parent, input.get(), output, argument_pointers.data(), environment_pointers.data());
  input.reset();

  const SignalledGroup signalled(child);
  int status = 0;
  if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0) throw_system_failure("cannot wait for the command");
  if (WIFSIGNALED(status)) throw Failure(concat("the command was ended by signal ", WTERMSIG(status)));
  if (WEXITSTATUS(status) != 0) throw Failure(concat("the command exited with status ", WEXITSTATUS(status)));
}

}  // namespace

void run_job(const std::string& command, const Message& message) {
  run_shell(command, message, STDOUT_FILENO);
}

std::string run_job_for_output(const std::string& command, const Message& message, size_t max_bytes) {
  const UniqueFd output = memory_file({});
  run_shell(command, message, output.get());
  const auto size = static_cast<size_t>(lseek(output.get(), 0, SEEK_END));
  if (size > max_bytes)
    throw Failure(concat("the command wrote more than the broker's limit of ", max_bytes, " bytes"));
  std::string bytes(size, '\0');
  if (pread(output.get(), bytes.data(), size, 0) < 0)
    throw_system_failure("cannot read the command's output");
  return bytes;
}

}  // namespace pssp::cli
