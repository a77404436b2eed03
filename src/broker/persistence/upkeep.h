#pragma once

#include <vector>

#include "broker/persistence/ingest.h"

namespace pssp::persistence {

// What the persistence thread does between commits. Each job takes a step within its part of the turn's
// budget. One that finds the disk full has changed nothing, and is tried again at the next tick.
class Upkeep {
 public:
  Upkeep(store::Store& store, const delivery::Settings& settings, delivery::CursorSet& cursors,
         delivery::Exchange& exchange, Ingest& ingest, messages::StorageStats& stats)
      : store_(store),
        settings_(settings),
        cursors_(cursors),
        exchange_(exchange),
        ingest_(ingest),
        stats_(stats) {}

  // Acknowledgements must reach the disk within a second, so saving them has a budget of its own.
  void save_cursors(Now now, store::Budget& budget);
  void run(Now now, store::Budget& budget);
  // In the past while a job has a step ready.
  Instant next_deadline() const;

 private:
  void tick(Now now);
  void log_losses(Now now);
  bool has_filing() const {
    return !is_disk_full_ && (!store_.notes.is_done() || store_.marks.has_marks_to_file());
  }
  void file(store::Budget& budget);
  void remove_idle_cursors(Now now, store::Budget& budget);
  void measure_next_group(Now now, store::Budget& budget);

  store::Store& store_;
  const delivery::Settings& settings_;
  delivery::CursorSet& cursors_;
  delivery::Exchange& exchange_;
  Ingest& ingest_;
  messages::StorageStats& stats_;

  Instant next_tick_;
  Instant next_sweep_;
  Instant next_survey_;
  Instant next_count_;
  Instant next_marks_sweep_;
  Instant next_loss_warning_;
  uint64_t logged_losses_ = 0;
  bool is_disk_full_ = false;
  bool is_saving_ = false;
  std::vector<store::CursorId> cursors_to_save_;
  // Where the search for idle cursors goes on, while one runs.
  std::optional<store::CursorId> idle_sweep_from_;
  std::vector<store::CursorId> groups_to_measure_;
  std::vector<messages::GroupStats> measured_groups_;
};

}  // namespace pssp::persistence
