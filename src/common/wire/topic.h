#pragma once

#include <cstddef>
#include <string_view>

namespace pssp::wire {

inline constexpr size_t kMaxTopicBytes = 512;
inline constexpr size_t kMaxTopicLevels = 32;
inline constexpr size_t kMaxNameBytes = 128;

// The rules in words, for error messages.
inline constexpr std::string_view kNameRule = "1 to 128 of A-Z a-z 0-9 . _ - : @";
inline constexpr std::string_view kTopicRule =
    "1 to 512 bytes of UTF-8 in at most 32 levels, without control characters, + or #";
inline constexpr std::string_view kFilterRule =
    "1 to 512 bytes of UTF-8 in at most 32 levels, without control characters, with + only as a whole level "
    "and # only as the last";

// A client ID, username, worker ID, producer ID or share group.
bool is_valid_name(std::string_view name);
bool is_valid_topic(std::string_view topic);
bool is_valid_filter(std::string_view filter);

// Whether every topic that `inner` matches is matched by `outer`. Both are valid filters.
bool covers(std::string_view outer, std::string_view inner);

// Whether a valid filter matches a valid topic. A topic is the filter that matches only itself.
inline bool matches(std::string_view filter, std::string_view topic) {
  return covers(filter, topic);
}

inline bool is_broker_topic(std::string_view topic) {
  return topic.starts_with('$');
}

// Yields the levels of a topic or filter, empty ones included.
class Levels {
 public:
  explicit Levels(std::string_view text) : rest_(text) {}

  bool done() const { return done_; }

  std::string_view next() {
    // Levels are short, and a loop beats a call to memchr.
    size_t size = 0;
    while (size < rest_.size() && rest_[size] != '/') ++size;
    const std::string_view level(rest_.data(), size);
    done_ = size == rest_.size();
    rest_.remove_prefix(done_ ? size : size + 1);
    return level;
  }

 private:
  std::string_view rest_;
  bool done_ = false;
};

}  // namespace pssp::wire
