#include "cli/keyboard.h"

#include <unistd.h>

#include "cli/inherited.h"
#include "cli/stop_signals.h"

namespace pssp::cli {
namespace {

// Touching the terminal from the background would suspend the command.
bool is_in_background() {
  const pid_t foreground = tcgetpgrp(STDIN_FILENO);
  return foreground > 0 && foreground != getpgrp();
}

void wait_for_quit_key() {
  while (wait_for_input(kNever, stop_request())) {
    char key = 0;
    const ssize_t count = read(STDIN_FILENO, &key, 1);
    const bool has_hung_up = count == 0 || (count < 0 && errno != EINTR && errno != EAGAIN);
    if (key == 'q' || key == 'Q' || has_hung_up) stop_request().raise();
  }
}

}  // namespace

QuitKey::QuitKey(std::function<void()> on_stop)
    : is_active_(isatty(STDOUT_FILENO) != 0 && !is_in_background() && tcgetattr(STDIN_FILENO, &saved_) == 0) {
  if (!is_active_) return;
  catch_stop_signals();
  take_terminal();
  reader_ = std::thread([on_stop = std::move(on_stop)] {
    wait_for_quit_key();
    on_stop();
  });
}

QuitKey::~QuitKey() {
  if (!is_active_) return;
  stop_request().raise();
  reader_.join();
  if (!is_in_background()) tcsetattr(STDIN_FILENO, TCSANOW, &saved_);
}

void QuitKey::take_terminal() const {
  if (!is_active_ || is_in_background()) return;
  termios single_keys = saved_;
  single_keys.c_lflag &= ~(ICANON | ECHO);
  single_keys.c_cc[VMIN] = 1;
  single_keys.c_cc[VTIME] = 0;
  tcsetattr(STDIN_FILENO, TCSANOW, &single_keys);
}

}  // namespace pssp::cli
