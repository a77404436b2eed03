#include "common/console/console.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <ctime>

#include "common/base/failure.h"
#include "common/base/text.h"

namespace pssp::console {
namespace {

// False on an error, which is in errno.
bool write_to(int stream, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(stream, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(written);
    } else if (errno == EAGAIN) {
      pollfd room{.fd = stream, .events = POLLOUT};
      poll(&room, 1, -1);
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

}  // namespace

void write(std::string_view bytes) {
  if (!write_to(STDOUT_FILENO, bytes)) throw_system_failure("cannot write to standard output");
}

void print(std::string_view line) {
  write(concat(line, '\n'));
}

void remark(std::string_view line) {
  write_to(STDERR_FILENO, concat(line, '\n'));
}

size_t output_width() {
  winsize size{};
  return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : kAnyWidth;
}

void print_table(const Table& rows) {
  print(join(format_table(rows, output_width()), "\n"));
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

}  // namespace pssp::console
