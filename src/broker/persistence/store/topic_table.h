#pragma once

#include <absl/container/btree_map.h>

#include <deque>
#include <optional>
#include <vector>

#include "broker/persistence/store/database.h"
#include "common/base/hashing.h"

namespace pssp::store {

struct Topic {
  static constexpr uint32_t kNotInTail = UINT32_MAX;

  std::string_view name;
  uint64_t given_sequence = 0;   // The last one that was given, which may still be on its way to the disk.
  uint64_t last_sequence = 0;    // The last one that is durable.
  uint64_t closed_sequence = 0;  // The last one that is in a segment.
  SegmentId last_segment = 0;    // The head of the topic's chain of postings; 0 for none.
  uint32_t first_in_tail = kNotInTail;
  uint32_t last_in_tail = kNotInTail;

  bool is_in_tail() const { return first_in_tail != kNotInTail; }
};

// Every topic that was ever stored, with its counters. It is all in memory, and limits.max_topics bounds it.
//
// Counters are saved in pages of 256 topics, a few pages with each segment that is closed. A page may lag,
// since the postings of the segments that it lacks hold the same numbers; it is caught up before one of those
// is deleted.
class TopicTable {
 public:
  static constexpr size_t kTopicsPerPage = 256;

  explicit TopicTable(Database& database);

  size_t size() const { return topics_.size(); }
  Topic& operator[](TopicId id) { return topics_[id]; }
  const Topic& operator[](TopicId id) const { return topics_[id]; }

  std::optional<TopicId> find(std::string_view name) const {
    const auto found = by_name_.find(name);
    return found == by_name_.end() ? std::nullopt : std::optional(found->second);
  }
  // Starts the read from memory that find() will wait for, once the topics have outgrown the CPU's cache.
  void prefetch(std::string_view name) const { by_name_.prefetch(name); }

  // Calls visit(id) for the topics whose names start with `prefix`, while it returns true. False if it
  // stopped.
  template <typename Visitor>
  bool for_each_starting_with(std::string_view prefix, Visitor visit) const {
    for (auto entry = in_order_.lower_bound(prefix); entry != in_order_.end(); ++entry) {
      if (!entry->first.starts_with(prefix)) break;
      if (!visit(entry->second)) return false;
    }
    return true;
  }

  // A new topic is in memory at once. If its commit fails, take_back_last() removes it again; otherwise it is
  // written, in the order of the IDs. `creator` is a principal, or 0 for the broker.
  TopicId add(std::string_view name, int64_t creator);
  void take_back_last(int64_t creator);
  void write(Transaction& transaction, TopicId id, int64_t creator);
  size_t created_by(int64_t principal) const;

  // Notes that the topic's page lacks `segment`.
  void note_lag(TopicId id, SegmentId segment);

  // Writes the `limit` pages that lag most, of those that lack `through` or an earlier segment. With
  // `closing`, the tail counts as that segment. Returns the first segment that a page will still lack, if
  // any.
  std::optional<SegmentId> write_counters(Transaction& transaction, SegmentId through, size_t limit,
                                          std::optional<SegmentId> closing);

 private:
  struct NameHash {
    size_t operator()(std::string_view name) const { return absl::HashOf(for_hashing(name)); }
  };

  void load_counters();
  void write_page(size_t page, std::optional<SegmentId> closing);

  Database& database_;
  std::vector<Topic> topics_;
  size_t written_ = 0;  // How many of them SQLite has.
  std::deque<std::string> names_;
  absl::flat_hash_map<int64_t, uint32_t> created_by_;
  absl::flat_hash_map<std::string_view, TopicId, NameHash> by_name_;
  absl::btree_map<std::string_view, TopicId> in_order_;
  std::vector<SegmentId> page_lacks_from_;  // 0: it is up to date.
};

}  // namespace pssp::store
