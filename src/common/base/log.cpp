#include "common/base/log.h"

#include <array>
#include <atomic>
#include <cstdio>
#include <ctime>

#include "common/base/log_writer.h"
#include "common/base/text.h"

namespace pssp::log {
namespace {

std::atomic<Level> lowest_level = Level::info;
std::atomic<Format> line_format = Format::text;

std::string_view level_name(Level level) {
  constexpr std::array<std::string_view, 4> kNames = {"debug", "info", "warning", "error"};
  return kNames[static_cast<size_t>(level)];
}

std::string timestamp(uint64_t unix_us) {
  const auto seconds = static_cast<time_t>(unix_us / 1'000'000);
  tm utc{};
  gmtime_r(&seconds, &utc);
  std::array<char, 40> text{};
  const size_t size = std::strftime(text.data(), text.size(), "%FT%T", &utc);
  std::snprintf(&text[size], text.size() - size, ".%03dZ", static_cast<int>(unix_us / 1000 % 1000));
  return text.data();
}

std::string field_text(const json::Value& value) {
  const std::string* string = value.if_string();
  std::string text = printable(string != nullptr ? *string : value.dump());
  if (!text.empty() && text.find_first_of(" \"=") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char character : text) {
    if (character == '"') quoted += '\\';
    quoted += character;
  }
  return quoted + '"';
}

}  // namespace

void configure(Level level, Format format) {
  lowest_level.store(level, std::memory_order_relaxed);
  line_format.store(format, std::memory_order_relaxed);
}

bool enabled(Level level) {
  return level >= lowest_level.load(std::memory_order_relaxed);
}

Format format() {
  return line_format.load(std::memory_order_relaxed);
}

std::string format_line(Format format, uint64_t unix_us, Level level, std::string_view message,
                        const json::Object& fields) {
  if (format == Format::json) {
    json::Object line{{"time", timestamp(unix_us)}, {"level", level_name(level)}, {"message", message}};
    for (const auto& [name, value] : fields.members()) line.set(line.has(name) ? name + '_' : name, value);
    return line.dump() + '\n';
  }
  std::string line = concat(timestamp(unix_us), ' ', level_name(level), ' ', printable(message, 2000));
  for (const auto& [name, value] : fields.members()) line += concat(' ', name, '=', field_text(value));
  return line + '\n';
}

void write(Level level, std::string_view message, const json::Object& fields) {
  if (!enabled(level)) return;
  BackgroundWriter::submit(format_line(format(), unix_microseconds(), level, message, fields));
}

void RateLimited::write(Instant now, Level level, std::string_view message, json::Object fields) {
  if (!enabled(level)) return;
  if (now >= window_end_) {
    window_end_ = now + std::chrono::seconds(1);
    written_ = 0;
  }
  if (written_ == kLinesPerSecond) {
    ++suppressed_;
    return;
  }
  ++written_;
  if (suppressed_ > 0) fields.set("suppressed", std::exchange(suppressed_, 0));
  log::write(level, message, fields);
}

}  // namespace pssp::log
