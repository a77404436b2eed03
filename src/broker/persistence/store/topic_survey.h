#pragma once

#include <optional>
#include <string>
#include <vector>

#include "broker/persistence/store/budget.h"
#include "broker/persistence/store/lifetimes.h"

namespace pssp::store {

// Counts, from the index alone, the messages that each topic still has, and leaves out those that have
// lapsed. It works in steps, and the log may change between them.
class TopicSurvey {
 public:
  struct Item {
    std::string topic;
    uint64_t messages = 0;  // Never 0: a topic without any is left out.
    uint64_t bytes = 0;
    uint64_t first_unix_ms = 0;
    uint64_t last_unix_ms = 0;
  };

  // For the first `limit` topics that match `filter` and whose names come after `after`. An empty filter
  // matches all, the broker's own included.
  TopicSurvey(Log& log, Lifetimes& lifetimes, std::string filter, std::string after, size_t limit)
      : log_(log),
        lifetimes_(lifetimes),
        filter_(std::move(filter)),
        after_(std::move(after)),
        limit_(limit) {}

  // Returns whether the page is complete.
  bool step(Budget& budget);

  // These two also describe a shorter page that is cut off after any step.
  const std::vector<Item>& items() const { return items_; }
  // The `after` of the next page. Null if no topic is left.
  std::optional<std::string> next() const { return is_at_end_ ? std::nullopt : std::optional(after_); }

 private:
  void find_next_topic(Budget& budget);
  void count_some(Budget& budget);

  Log& log_;
  Lifetimes& lifetimes_;
  std::string filter_;
  std::string after_;  // Every topic up to this name has been dealt with.
  size_t limit_;
  bool is_at_end_ = false;
  std::vector<Item> items_;
  std::optional<Item> counting_;
  Offset counted_to_ = 0;
};

}  // namespace pssp::store
