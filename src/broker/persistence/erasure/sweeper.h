#pragma once

#include <absl/container/flat_hash_map.h>

#include <optional>

#include "broker/persistence/erasure/purge.h"

namespace pssp::erasure {

// Decides which segment is thinned when: first those that a purge wants, then those in which enough has
// passed its age or its expiry. While publishers are at work, it leaves most of the disk's time to them.
class Sweeper {
 public:
  Sweeper(store::Store& store, delivery::CursorSet& cursors, delivery::Exchange& exchange,
          messages::StorageStats& stats)
      : parts_{store, cursors, exchange, stats}, store_(store) {}

  // It must also be called about twice a second when it has no deadline.
  void step(Now now, Budget& budget);
  // In the past while a step would get further.
  Instant next_deadline() const;

 private:
  // Carrying may give a segment's ID to one with other messages, but then its bounds change too.
  using SegmentKey = std::pair<store::SegmentId, Offset>;
  static SegmentKey key_of(const store::Segment& segment) { return {segment.id, segment.end_offset}; }

  void look_around(Now now, Budget& budget);
  bool may_lapse_early(const store::Segment& segment) const;
  void close_tail_if_lapsed(Budget& budget);
  void find_due_segments(Budget& budget);
  const store::Segment* next_segment() const;
  void begin_thinning(Budget& budget);
  void end_thinning(Now now);
  void pace(Now now);

  Parts parts_;
  store::Store& store_;
  TopicReaper reaper_{store_, parts_.cursors};
  std::optional<Purge> purge_;
  std::optional<Thinning> thinning_;
  bool is_for_purge_ = false;

  Instant next_look_;
  uint32_t rule_changes_ = 0;
  absl::flat_hash_map<SegmentKey, uint64_t> due_unix_ms_;  // Of the segments that have been looked at.
  std::vector<store::SegmentId> due_;                      // The oldest is last.

  Instant next_attempt_;  // After a thinning that failed.
  Instant rest_until_;
  bool is_resting_ = false;
  Instant busy_until_;
  Offset last_end_ = 0;
  uint64_t last_bytes_copied_ = 0;
};

}  // namespace pssp::erasure
