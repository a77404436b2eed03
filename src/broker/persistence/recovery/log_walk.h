#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "broker/persistence/recovery/catalog.h"
#include "broker/persistence/store/row.h"

namespace pssp::recovery {

// Consecutive offsets whose messages cannot be read.
struct Loss {
  store::Offset first = 0;
  store::Offset end = 0;
  bool is_open_ended = false;            // More may have followed; nothing says how many.
  std::vector<store::Posting> postings;  // What the index still knows of them, in offset order.
};

// Reads the whole log once, in offset order, and holds each row against the index and the counters. Rows are
// the authority: one that passes its checksum is sound whatever else is damaged.
class LogWalk {
 public:
  using Visitor = std::function<void(const store::Row&)>;

  // `visit` gets the sound rows.
  LogWalk(Source& source, Findings& findings, const Visitor& visit);

  // Notes that something sound refers to offsets up to `end`, which the log must then have had.
  void expect_offsets_before(store::Offset end);
  // Takes the topic's name from a sound record, if it is missing. False if the two disagree or it was.
  bool confirm_topic(const store::Record& record);

  // Past the last offset that is known to have been given.
  store::Offset end() const { return end_; }
  uint64_t messages() const { return messages_; }
  const std::vector<Loss>& losses() const { return losses_; }
  const std::vector<std::string>& topic_names() const { return catalog_.topic_names; }

 private:
  struct Indexed {
    store::Posting posting;
    uint64_t sequence = 0;  // 0: the index lacks this offset.
  };
  struct TopicSoFar {
    uint64_t sequence = 0;
    store::Offset offset = 0;
    store::SegmentId segment = 0;
  };

  void take(const store::Row& row);
  bool check_sequence(const store::Record& record);
  bool agrees_with_index(const store::Record& record);
  // Accounts for the offsets from end() to `offset`, which have no sound row.
  void pass_over(store::Offset offset);
  void lose(store::Offset first, store::Offset end, bool is_open_ended);

  // Enters the segments up to the one that holds `offset`. Null if none does.
  const store::Segment* segment_of(store::Offset offset);
  void load_index(const store::Segment& segment);
  void check_run(const store::Segment& segment, const store::TopicRun& run);
  TopicSoFar& so_far(store::TopicId topic);

  Source& source_;
  Findings& findings_;
  Catalog catalog_;
  std::vector<TopicSoFar> topics_;
  std::vector<Loss> losses_;

  size_t segments_entered_ = 0;
  std::vector<Indexed> index_;  // Of the last of those, by offset.
  bool are_chains_whole_ = true;

  store::Offset end_ = 1;
  store::Offset unbroken_since_ = 1;
  bool met_unreadable_ = false;  // Since the last sound row.
  uint64_t messages_ = 0;
};

}  // namespace pssp::recovery
