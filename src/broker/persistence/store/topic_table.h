#pragma once

#include <absl/container/btree_map.h>
#include <absl/container/btree_set.h>

#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "broker/persistence/store/database.h"
#include "common/base/hashing.h"
#include "common/wire/topic.h"

namespace pssp::store {

struct Topic {
  static constexpr uint32_t kNotInTail = UINT32_MAX;
  static constexpr uint16_t kNoRule = UINT16_MAX;

  std::string_view name;         // Empty while its ID is vacant.
  int64_t creator = 0;           // The principal that published to it first; 0 for the broker.
  uint64_t given_sequence = 0;   // The last one that was given, which may still be on its way to the disk.
  uint64_t last_sequence = 0;    // The last one that is durable.
  uint64_t closed_sequence = 0;  // The last one that is in a segment.
  SegmentId last_segment = 0;    // The head of the topic's chain of postings; 0 for none.
  uint32_t first_in_tail = kNotInTail;
  uint32_t last_in_tail = kNotInTail;
  uint32_t carried_runs = 0;  // How many carried segments have it.
  SegmentId seen_in = 0;  // A whole segment that has a message of it unless it is gone; 0 if none is known.

  // What Lifetimes has found out from the name, and as of which of its changes.
  uint32_t judged_at = 0;
  uint16_t rule = kNoRule;
  bool has_erasure = false;

  // Whether the name matches the filter of TopicTable::matches(), and as of which change of that filter.
  bool is_match = false;
  uint32_t matched_at = 0;

  bool is_in_tail() const { return first_in_tail != kNotInTail; }
};

// Every topic that has a message, with its counters. It is all in memory, and limits.max_topics bounds it.
//
// A topic with nothing left is *retired*: its name is forgotten, and its ID goes to a later topic. Only its
// last sequence stays, on disk under a hash of the name, so that it goes on from there if it returns.
//
// Counters are saved in pages of 256 topics, a few pages with each segment that is closed. A page may lag,
// since the postings of the segments that it lacks hold the same numbers; it is caught up before one of those
// is deleted.
class TopicTable {
 public:
  static constexpr size_t kTopicsPerPage = 256;

  explicit TopicTable(Database& database);

  // Every ID is below size(). count() leaves out the vacant ones.
  size_t size() const { return topics_.size(); }
  size_t count() const { return by_name_.size(); }
  // Rises when topics are retired. Whatever is remembered by ID must then be forgotten.
  uint64_t retirements() const { return retirements_; }
  Topic& operator[](TopicId id) { return topics_[id]; }
  const Topic& operator[](TopicId id) const { return topics_[id]; }

  std::optional<TopicId> find(std::string_view name) const {
    const auto found = by_name_.find(name);
    return found == by_name_.end() ? std::nullopt : std::optional(found->second);
  }
  // Also of a retired topic. 0 if it never had a message.
  uint64_t last_sequence_of(std::string_view name);
  // Starts the read from memory that find() will wait for, once the topics have outgrown the CPU's cache.
  void prefetch(std::string_view name) const { by_name_.prefetch(name); }

  // Calls visit(id) for the topics whose names start with `prefix`, while it returns true. False if it
  // stopped.
  template <typename Visitor>
  bool for_each_starting_with(std::string_view prefix, Visitor visit) const {
    return for_each_starting_with(prefix, {}, visit);
  }
  // The same for the names after `after`.
  template <typename Visitor>
  bool for_each_starting_with(std::string_view prefix, std::string_view after, Visitor visit) const {
    for (auto entry = after < prefix ? in_order_.lower_bound(prefix) : in_order_.upper_bound(after);
         entry != in_order_.end(); ++entry) {
      if (!entry->first.starts_with(prefix)) break;
      if (!visit(entry->second)) return false;
    }
    return true;
  }

  // A search asks about the topic of each message, so the answers are kept until the filter changes.
  void begin_matching(std::string_view filter);
  bool matches(TopicId id) {
    Topic& topic = topics_[id];
    if (topic.matched_at != filter_changes_) {
      topic.is_match = wire::matches(filter_, topic.name);
      topic.matched_at = filter_changes_;
    }
    return topic.is_match;
  }

  // A new topic is in memory at once. If its commit fails, take_back() removes it again; otherwise it is
  // written, in the order of the IDs. `creator` is a principal, or 0 for the broker.
  TopicId add(std::string_view name, int64_t creator);
  // In the reverse order of adding.
  void take_back(TopicId id);
  void write(Transaction& transaction, TopicId id);
  size_t created_by(int64_t principal) const;
  // Gives the name to an ID that is vacant, or is size(). An empty name leaves it vacant.
  void put(TopicId id, std::string_view name, int64_t creator);

  // The topics are in order, and have no message. end_retirement() follows once the transaction is durable.
  // Until then a crash may bring them back, so each ID goes to no other name, and each name gets no other ID.
  void retire(Transaction& transaction, std::span<const TopicId> ids);
  void end_retirement(std::span<const std::string> names);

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

  struct Retiring {
    TopicId id = 0;
    uint32_t times = 0;  // It may return and be retired again before the first time is durable.
  };

  void load_counters();
  void write_page(size_t page, std::optional<SegmentId> closing, std::span<const TopicId> retiring = {});
  void write_name(TopicId id, std::string_view name, int64_t creator);
  uint64_t retired_sequence(std::string_view name);
  void forget(TopicId id);

  Database& database_;
  std::vector<Topic> topics_;
  size_t written_ = 0;  // How many of them SQLite has.
  std::deque<std::string> names_;
  absl::btree_set<TopicId> vacant_;
  absl::btree_map<std::string, Retiring, std::less<>> retiring_;
  bool has_retired_;
  uint64_t retirements_ = 0;
  absl::flat_hash_map<int64_t, uint32_t> created_by_;
  absl::flat_hash_map<std::string_view, TopicId, NameHash> by_name_;
  absl::btree_map<std::string_view, TopicId> in_order_;
  std::vector<SegmentId> page_lacks_from_;  // 0: it is up to date.
  std::string filter_;
  uint32_t filter_changes_ = 1;  // Never 0, which is what a new topic has.
};

}  // namespace pssp::store
