#include "brokercli/console.h"

#include <termios.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <ctime>

#include "base/file.h"
#include "base/text.h"
#include "config/load.h"

namespace pssp::brokercli {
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

void print(std::string_view line) {
  write_all(STDOUT_FILENO, concat(line, '\n'), "standard output");
}

void remark(std::string_view line) {
  std::fputs(concat(line, '\n').c_str(), stderr);
}

void print_table(const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths(rows.front().size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) line += row[i] + std::string(widths[i] + 2 - row[i].size(), ' ');
    print(line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

std::string format_time(uint64_t unix_ms) {
  const auto seconds = static_cast<time_t>(unix_ms / 1000);
  std::tm parts{};
  std::array<char, 32> text{};
  gmtime_r(&seconds, &parts);
  return {text.data(), std::strftime(text.data(), text.size(), "%FT%TZ", &parts)};
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < parts.size(); ++i) text += concat(i == 0 ? "" : separator, parts[i]);
  return text;
}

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
  for (const std::string& warning : loaded.warnings) remark(concat("pssp-broker: warning: ", warning));
  return std::move(loaded.config);
}

}  // namespace pssp::brokercli
