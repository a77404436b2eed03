#include "cli/input.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>

#include "client/link.h"
#include "common/base/failure.h"
#include "common/base/file.h"
#include "common/base/text.h"

namespace pssp::cli {

void InputReader::fill() {
  constexpr size_t kReadBytes = 64 * kKiB;
  const size_t held = buffer_.size();
  if (held > max_bytes_) {
    throw Failure(
        concat("a message on standard input has more than the broker's limit of ", max_bytes_, " bytes"));
  }
  char* room = buffer_.extend(kReadBytes);
  const ssize_t count = TEMP_FAILURE_RETRY(read(STDIN_FILENO, room, kReadBytes));
  buffer_.truncate(held + std::max<ssize_t>(count, 0));
  if (count < 0 && errno != EAGAIN) throw_system_failure("cannot read standard input");
  has_ended_ = count == 0;
}

std::optional<std::string_view> InputReader::take_line() {
  const size_t end = buffer_.view().find('\n', searched_);
  searched_ = buffer_.size();
  if (buffer_.empty() || (end == std::string_view::npos && !has_ended_)) return std::nullopt;
  const std::string_view line = buffer_.view().substr(0, end);
  buffer_.consume(std::min(line.size() + 1, buffer_.size()));
  searched_ = 0;
  return line;
}

size_t InputReader::lines_held() const {
  const std::string_view held = buffer_.view();
  return std::count(held.begin(), held.end(), '\n') + (held.empty() || held.ends_with('\n') ? 0 : 1);
}

std::string_view InputReader::rest() {
  while (!has_ended_) {
    client::poll_until(kNever, STDIN_FILENO, POLLIN, nullptr);
    fill();
  }
  return buffer_.view();
}

std::string read_payload(const std::string& path, size_t max_bytes) {
  return path == "-" ? std::string(InputReader(max_bytes).rest()) : read_file(path, max_bytes);
}

}  // namespace pssp::cli
