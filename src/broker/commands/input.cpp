#include "broker/commands/input.h"

#include <termios.h>
#include <unistd.h>

#include <cstdio>

#include "broker/config/load.h"
#include "common/base/text.h"
#include "common/console/console.h"

namespace pssp::commands {
namespace {

// Even when escaped, it fits a CONNECT frame.
constexpr size_t kMaxPasswordBytes = 1024;

class HiddenTyping {
 public:
  HiddenTyping() : is_terminal_(tcgetattr(STDIN_FILENO, &saved_) == 0) {
    if (!is_terminal_) return;
    termios hidden = saved_;
    hidden.c_lflag = (hidden.c_lflag & ~ECHO) | ECHONL;
    tcsetattr(STDIN_FILENO, TCSANOW, &hidden);
    std::fputs("Password: ", stderr);
  }
  HiddenTyping(const HiddenTyping&) = delete;
  HiddenTyping& operator=(const HiddenTyping&) = delete;
  ~HiddenTyping() {
    if (is_terminal_) tcsetattr(STDIN_FILENO, TCSANOW, &saved_);
  }

 private:
  termios saved_{};
  bool is_terminal_;
};

}  // namespace

std::string read_password() {
  const HiddenTyping hidden;
  std::string password;
  for (int next = 0;
       password.size() <= kMaxPasswordBytes + 1 && (next = std::getchar()) != EOF && next != '\n';) {
    password += static_cast<char>(next);
  }
  if (password.ends_with('\r')) password.pop_back();
  if (password.empty() || password.size() > kMaxPasswordBytes || !is_valid_utf8(password) ||
      has_control_character(password)) {
    throw Failure(concat("the password on standard input must be one line of 1 to ", kMaxPasswordBytes,
                         " bytes of UTF-8, without control characters"));
  }
  return password;
}

config::Config load_config(const std::string& path) {
  config::Loaded loaded = config::load(path);
  for (const std::string& warning : loaded.warnings)
    console::remark(concat("pssp-broker: warning: ", warning));
  return std::move(loaded.config);
}

}  // namespace pssp::commands
