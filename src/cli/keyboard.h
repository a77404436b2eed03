#pragma once

#include <termios.h>

#include <functional>
#include <thread>

namespace pssp::cli {

// While it lives, the key q raises stop_request(), as SIGINT and SIGTERM do. It does nothing unless the
// command runs in the foreground with a terminal for its input and its output.
class QuitKey {
 public:
  // `on_stop` runs on another thread once stop_request() is raised.
  explicit QuitKey(std::function<void()> on_stop);
  QuitKey(const QuitKey&) = delete;
  QuitKey& operator=(const QuitKey&) = delete;
  // Raises stop_request(), and gives the terminal its settings back.
  ~QuitKey();

  // A shell resets the terminal when it suspends the command, so call this now and then.
  void take_terminal() const;

 private:
  termios saved_{};
  bool is_active_ = false;
  std::thread reader_;
};

}  // namespace pssp::cli
