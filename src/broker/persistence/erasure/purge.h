#pragma once

#include <vector>

#include "broker/persistence/erasure/thinning.h"
#include "broker/persistence/erasure/topic_reaper.h"

namespace pssp::erasure {

// Takes the bytes of the erasures that were pending when it began out of every file, and then records them as
// finished. After a crash it begins again, and finds less to do.
class Purge {
 public:
  // There is a pending erasure.
  Purge(store::Store& store, TopicReaper& reaper, Now now);
  Purge(const Purge&) = delete;
  Purge& operator=(const Purge&) = delete;

  void step(Now now, Budget& budget);
  Instant next_deadline() const;
  bool is_done() const { return stage_ == Stage::done; }

  // The segment that the caller is to thin next, if any, and the report that it has.
  const store::Segment* wanted_segment() const;
  void note_thinned(const store::Segment& segment) { swept_to_ = segment.end_offset; }

 private:
  enum class Stage { closing_tail, sweeping, reaping, removing_files, freeing, scrubbing, done };

  // False if the stage has to wait.
  bool advance(Now now, Budget& budget);
  bool must_close_tail(Budget& budget);
  void shrink_segments();
  bool finish(Now now);

  store::Store& store_;
  TopicReaper& reaper_;
  const uint64_t last_id_;
  const size_t erasures_;
  const Instant began_;
  Offset reach_;
  Stage stage_ = Stage::closing_tail;
  Instant next_step_;
  Offset swept_to_ = 0;
  std::vector<store::FileId> leftovers_;
};

}  // namespace pssp::erasure
