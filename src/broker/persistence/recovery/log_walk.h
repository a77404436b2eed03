#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "broker/persistence/recovery/catalog.h"
#include "broker/persistence/recovery/unfiled_notes.h"

namespace pssp::recovery {

// A stretch of offsets whose messages cannot be read.
struct Loss {
  store::Offset first = 0;
  store::Offset end = 0;
  bool is_open_ended = false;            // More may have followed; nothing says how many.
  bool is_sparse = false;                // They were carried or thinned, so only those in `postings` existed.
  std::vector<store::Posting> postings;  // What the index still knows of them, in offset order.
};

// Reads the whole log once, in offset order, and holds each row against the index and the counters. Rows are
// the authority: one that passes its checksum is sound whatever else is damaged.
class LogWalk {
 public:
  using Visitor = std::function<void(const store::Row&, bool is_carried)>;

  // `visit` gets the sound rows. The catalog gains the topics that only they and the tail's notes have.
  LogWalk(Source& source, Catalog& catalog, Findings& findings, Visitor visit);

  // Notes that something sound refers to offsets up to `end`, which the log must then have had.
  void expect_offsets_before(store::Offset end);

  // Past the last offset that is known to have been given.
  store::Offset end() const { return end_; }
  uint64_t messages() const { return messages_; }
  const std::vector<Loss>& losses() const { return losses_; }
  const UnfiledNotes& notes() const { return notes_; }
  // Whether the database is known to lack commits that were durable.
  bool has_lost_commits() const { return lost_commits_; }

 private:
  using Indexed = store::Indexed;
  struct TopicSoFar {
    uint64_t sequence = 0;
    store::Offset offset = 0;
    store::SegmentId segment = 0;
  };

  void read_folder();
  void read_table();
  store::RowPtr parse_table_row(store::Offset first_offset, std::string_view data);
  // False if the walk has passed its offsets.
  bool offer(const store::Row& row);
  void take(const store::Row& row);
  bool check_sequence(const store::Record& record);
  bool agrees_with_index(const store::Record& record);
  // Accounts for the offsets from end() to `offset`, which have no sound row.
  void pass_over(store::Offset offset);
  void pass_over_to_known_end(store::Offset durable_end);
  void lose_sparse(store::Offset first, store::Offset end);
  void lose(store::Offset first, store::Offset end, bool is_open_ended);

  // Enters the segments up to the one that holds `offset`. Null if none does.
  const store::Segment* segment_of(store::Offset offset);
  void load_index(const store::Segment& segment);
  std::span<const Indexed> indexed_in(store::Offset first, store::Offset end) const;
  bool may_have_dropped_runs(store::SegmentId id) const;
  void check_run(const store::Segment& segment, const store::TopicRun& run);
  TopicSoFar& so_far(store::TopicId topic);

  Source& source_;
  Catalog& catalog_;
  Findings& findings_;
  Visitor visit_;
  UnfiledNotes notes_;
  bool lost_commits_ = false;
  std::vector<TopicSoFar> topics_;
  std::vector<Loss> losses_;

  size_t segments_entered_ = 0;
  std::vector<Indexed> index_;  // Of the last of those, in offset order.
  bool is_index_sound_ = true;
  store::SegmentId first_whole_segment_ = 0;
  bool are_chains_whole_ = true;

  store::Offset end_ = 1;
  store::Offset unbroken_since_ = 1;
  bool met_unreadable_ = false;  // Since the last sound row.
  uint64_t messages_ = 0;
};

}  // namespace pssp::recovery
