#pragma once

#include <optional>
#include <string_view>

#include "common/base/clock.h"
#include "common/base/json.h"

// One line for each event, on standard error. Any thread may log. The write can block unless there is a
// BackgroundWriter (log_writer.h). Other people's text goes into `fields`, where it cannot forge a line.
namespace pssp::log {

enum class Level { debug, info, warning, error };
enum class Format { text, json };

void configure(Level level, Format format);
bool enabled(Level level);
Format format();

// The line, with its newline.
std::string format_line(Format format, uint64_t unix_us, Level level, std::string_view message,
                        const json::Object& fields);

void write(Level level, std::string_view message, const json::Object& fields = {});

inline void debug(std::string_view message, const json::Object& fields = {}) {
  write(Level::debug, message, fields);
}
inline void info(std::string_view message, const json::Object& fields = {}) {
  write(Level::info, message, fields);
}
inline void warning(std::string_view message, const json::Object& fields = {}) {
  write(Level::warning, message, fields);
}
inline void error(std::string_view message, const json::Object& fields = {}) {
  write(Level::error, message, fields);
}

// Keeps one kind of event from flooding the log. It belongs to one thread.
class RateLimited {
 public:
  static constexpr uint32_t kLinesPerSecond = 10;

  // The first line after some were left out carries their number as `suppressed`.
  void write(Instant now, Level level, std::string_view message, json::Object fields = {});

 private:
  Instant window_end_;
  uint32_t written_ = 0;
  uint64_t suppressed_ = 0;
};

}  // namespace pssp::log
