#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "broker/persistence/store/row.h"
#include "broker/routing/filter_tree.h"

namespace pssp::store {

// Whether messages of this topic are copies of others, and so are erased with those.
bool holds_dead_letters(std::string_view topic);

// An order to erase what was stored on some topics before some time.
struct Erasure {
  uint64_t id = 0;
  std::vector<std::string> filters;
  uint64_t requested_unix_ms = 0;
  // These two name the same moment. The index is asked by offset, and what is outside the log by time.
  uint64_t before_unix_us = 0;
  Offset before_offset = 0;
  // Where the log ended at the request. Dead letters that were made from erased messages lie before it.
  Offset end_offset = 0;

  bool matches(std::string_view topic) const;
  bool covers(std::string_view topic, uint64_t stored_unix_us) const {
    return stored_unix_us < before_unix_us && matches(topic);
  }

  ByteBuffer pack() const;
  // Null if the blob is damaged.
  static std::optional<Erasure> parse(uint64_t id, std::string_view blob);
};

// Finds the erasure that covers a message, at a cost that does not follow the number of erasures.
class ErasureSet {
 public:
  void add(Erasure erasure);
  bool empty() const { return all_.empty(); }
  // In the order in which they were added.
  const std::deque<Erasure>& all() const { return all_; }

  bool matches(std::string_view topic);
  // Each returns the first that covers it, or null.
  const Erasure* find_by_offset(std::string_view topic, Offset offset);
  const Erasure* find_by_time(std::string_view topic, uint64_t stored_unix_us);
  // This one also knows a dead letter by its original.
  const Erasure* find(const Record& record);

  // A copy of `row`, not yet finished, in which the covered records are blank. Null if it has none.
  std::optional<Row> blank(const Row& row);

 private:
  template <typename Predicate>
  const Erasure* find_first(std::string_view topic, Predicate covers);

  std::deque<Erasure> all_;
  routing::FilterTree<std::vector<const Erasure*>> by_filter_;
};

}  // namespace pssp::store
