#pragma once

#include <vector>

#include "broker/persistence/delivery/retention.h"
#include "broker/persistence/ingest.h"

namespace pssp::persistence {

// What the persistence thread does between commits, each in steps small enough not to hold up the next.
class Upkeep {
 public:
  Upkeep(store::Store& store, delivery::Exchange& exchange, delivery::Retention& retention, Ingest& ingest,
         messages::StorageStats& stats)
      : store_(store), exchange_(exchange), retention_(retention), ingest_(ingest), stats_(stats) {}

  void run(Now now);
  // In the past while a job has steps left.
  Instant next_deadline() const { return has_steps_left_ ? Instant() : next_tick_; }

 private:
  void tick(Now now);
  void take_steps(Now now);
  void measure_next_group();

  store::Store& store_;
  delivery::Exchange& exchange_;
  delivery::Retention& retention_;
  Ingest& ingest_;
  messages::StorageStats& stats_;

  Instant next_tick_;
  Instant next_sweep_;
  Instant next_survey_;
  Instant next_marks_sweep_;
  bool has_steps_left_ = false;
  size_t cursors_to_save_ = 0;
  bool is_evicting_ = false;
  bool is_removing_old_ = false;
  bool is_removing_idle_ = false;
  std::vector<store::CursorId> groups_to_measure_;
  std::vector<messages::GroupStats> measured_groups_;
};

}  // namespace pssp::persistence
