#pragma once

#include <absl/container/btree_map.h>

#include <optional>
#include <vector>

#include "broker/persistence/delivery/claims.h"
#include "broker/persistence/delivery/exchange.h"

// Takes lapsed messages out of the middle of the log, and erased ones out of every file (docs/storage.md).
namespace pssp::erasure {

using store::Budget;
using store::Offset;
using store::Posting;

struct Parts {
  store::Store& store;
  delivery::CursorSet& cursors;
  delivery::Exchange& exchange;
  messages::StorageStats& stats;
};

// Looks at one segment, and rewrites it without its lapsed messages if one is erased or if enough is gained.
//
// The index is switched only after every cursor that was owed one of them has been saved with its gap. So a
// crash may make a gap count a message twice, but never leaves one out.
class Thinning {
 public:
  enum class Outcome {
    left_as_it_is,
    thinned,
    failed,  // The disk had no room, or the rules have changed. It is worth trying again.
  };

  // The caller is the compactor's planner until there is an outcome, and does not destroy this before then.
  Thinning(const Parts& parts, const store::Segment& segment);
  Thinning(const Thinning&) = delete;
  Thinning& operator=(const Thinning&) = delete;

  void step(Budget& budget);
  // Whether a step would get no further until the disk or the compactor has.
  bool is_waiting() const;

  const store::Segment& segment() const { return segment_; }
  std::optional<Outcome> outcome() const { return outcome_; }
  // When enough of what is left will have lapsed for another thinning. UINT64_MAX if never.
  uint64_t next_due_unix_ms() const { return next_due_unix_ms_; }

 private:
  enum class Stage { examining, linking, awaiting_compactor, copying, finding, telling, saving };

  void advance(Budget& budget);
  bool examine(Budget& budget);
  // False while the row is being read.
  bool examine_dead_letter(const Posting& posting, Budget& budget);
  void note_due(const Posting& posting);
  void decide(Budget& budget);
  bool find_links(Budget& budget);
  void copy();
  void withdraw();
  bool leaves_nothing() const { return survivors_.empty() && links_.empty(); }
  bool switch_index();
  void end(Outcome outcome);

  Parts parts_;
  store::Segment segment_;
  uint32_t rule_changes_;
  Stage stage_ = Stage::examining;
  std::optional<Outcome> outcome_;

  std::vector<Posting> postings_;
  size_t examined_ = 0;
  bool is_reading_ = false;
  std::vector<Posting> survivors_;
  std::vector<Posting> lapsed_;
  bool has_erased_ = false;
  // The bytes that lapse before the segment's time is up, by when all messages like them have.
  uint64_t due_bytes_ = 0;
  absl::btree_map<uint64_t, uint64_t> bytes_due_later_;
  uint64_t next_due_unix_ms_ = UINT64_MAX;

  std::vector<store::TopicId> emptied_;  // The topics without a survivor, as far as not yet looked up.
  std::vector<store::TopicId> links_;
  bool has_copy_ = false;
  std::optional<delivery::Claims> claims_;
  std::vector<store::CursorId> unsaved_;
};

}  // namespace pssp::erasure
