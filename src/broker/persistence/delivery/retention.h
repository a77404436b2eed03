#pragma once

#include <optional>
#include <vector>

#include "broker/persistence/delivery/claims.h"
#include "broker/persistence/delivery/dead_letters.h"

namespace pssp::delivery {

// Removes the segments that are too many, or older than every age limit, one at a time, in steps between
// commits.
//
// Each cursor that is owed some of a segment either has those messages carried over by compaction, or
// forfeits them and gets a gap. The segment goes only after the cursors have been saved, so a crash at any
// point leaves each of them either with the messages or with the gap.
class Retention {
 public:
  enum class Room {
    enough,
    soon,     // The commit should wait for the removal that is under way.
    blocked,  // The oldest segment has to stay, because a group is owed it and when_full is "refuse".
  };

  Retention(store::Store& store, const Settings& settings, CursorSet& cursors, Exchange& exchange,
            const DeadLetters& letters, messages::StorageStats& stats)
      : store_(store),
        settings_(settings),
        cursors_(cursors),
        exchange_(exchange),
        letters_(letters),
        stats_(stats) {}

  // Whether the log may grow by `bytes` now. If they do not fit within max_bytes, removing starts.
  Room ask_for(uint64_t bytes);
  bool is_blocked() const { return is_blocked_; }

  void step(Now now, Budget& budget);
  // In the past while a step would get further.
  Instant next_deadline(Now now) const;

 private:
  enum class Cause {
    size,
    age,
    review,  // Of a carried segment, to give back the room of what has been acknowledged.
  };
  enum class Stage { finding, choosing, forfeiting, saving, replacing, compacting };

  struct Target {
    store::Segment segment;
    Cause cause;
  };

  struct Removal {
    Target target;
    // Null until they are looked for, and again if they have to be looked for anew.
    std::optional<Claims> claims;
    Stage stage = Stage::finding;
    bool may_carry = true;
    int restarts = 0;
    std::vector<store::CursorId> unsaved;
  };

  const config::Retention& limits() const { return settings_->retention; }
  std::chrono::milliseconds longest_age() const {
    return std::chrono::milliseconds(store_.lifetimes.longest_age_ms());
  }
  bool is_over_size() const;
  void close_tail_if_ripe(Now now);
  std::optional<Target> next_target(Now now) const;
  bool is_waiting() const;
  bool has_cursor_entered();
  void advance(Now now, Budget& budget);
  bool choose(Budget& budget);
  void decide(Now now);
  void forfeit(Cursor& cursor, const Claims::Owed& owed, Budget& budget);
  void replace(Now now);
  void start_again();
  void end(Instant next_attempt = {});

  store::Store& store_;
  const Settings& settings_;
  CursorSet& cursors_;
  Exchange& exchange_;
  const DeadLetters& letters_;
  messages::StorageStats& stats_;

  std::optional<Removal> removal_;
  uint64_t wanted_bytes_ = 0;
  // The log may grow a little past this while segments are being removed. It is max_bytes, or the smallest
  // that the log has been since that was lowered.
  uint64_t ceiling_bytes_ = UINT64_MAX;
  bool has_carried_ = false;  // Since the log was last within its size.
  bool is_blocked_ = false;
  Instant next_attempt_;  // After a removal that was blocked, or that found the disk full.
  bool is_disk_full_ = false;
  store::SegmentId last_reviewed_ = 0;
  Instant next_review_;
  bool is_short_of_room_ = false;
};

}  // namespace pssp::delivery
