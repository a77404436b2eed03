#include "persistence/upkeep.h"

#include <algorithm>

#include "persistence/survey.h"

namespace pssp::persistence {
namespace {

using std::chrono::seconds;

// Acknowledgements must reach the disk within a second, syncing included.
constexpr auto kTick = std::chrono::milliseconds(400);
constexpr size_t kCursorsPerSave = 2048;

}  // namespace

void Upkeep::run(Now now) {
  try {
    if (now.steady >= next_tick_) tick(now);
    retention_.seal_if_ripe(now);
    if (has_steps_left_) take_steps(now);
  } catch (const store::StorageFull&) {
    // Nothing has changed, and the next tick finds the same work again.
    has_steps_left_ = false;
  }
  store_.database.checkpoint_if_due();
}

void Upkeep::tick(Now now) {
  const config::Retention& settings = exchange_.config().retention;
  next_tick_ = now.steady + kTick;
  has_steps_left_ = is_evicting_ = is_removing_old_ = true;
  cursors_to_save_ = exchange_.cursors().unsaved();
  ingest_.check_whether_still_full();

  if (now.steady >= next_survey_ && groups_to_measure_.empty()) {
    next_survey_ = now.steady + 2 * kTick;
    for (const delivery::Cursor* group : exchange_.cursors().of_principal(0))
      groups_to_measure_.push_back(group->id());
    if (groups_to_measure_.empty()) stats_.groups.clear();
  }
  if (now.steady >= next_sweep_) {
    const seconds shortest = std::min({settings.max_age, settings.unused_cursor, settings.audit_max_age});
    next_sweep_ = now.steady + std::min(shortest / 4, seconds(10));
    is_removing_idle_ = true;
    const uint64_t audit_age_ms = std::chrono::milliseconds(settings.audit_max_age).count();
    store_.audit.trim(now.unix_ms() - std::min(now.unix_ms(), audit_age_ms), settings.audit_max_rows);
  }
  if (now.steady >= next_marks_sweep_) {
    next_marks_sweep_ = now.steady + std::chrono::hours(1);
    store_.log.marks().forget_idle(now.unix_ms());
  }
}

void Upkeep::take_steps(Now now) {
  if (cursors_to_save_ > 0) {
    exchange_.cursors().save(kCursorsPerSave);
    cursors_to_save_ -= std::min(cursors_to_save_, kCursorsPerSave);
  }
  is_evicting_ = is_evicting_ && retention_.make_room(0, now);
  is_removing_old_ = is_removing_old_ && retention_.remove_old(now);
  is_removing_idle_ = is_removing_idle_ && retention_.remove_idle_cursors(now);
  if (!groups_to_measure_.empty()) measure_next_group();
  has_steps_left_ = cursors_to_save_ > 0 || is_evicting_ || is_removing_old_ || is_removing_idle_ ||
                    !groups_to_measure_.empty();
}

void Upkeep::measure_next_group() {
  if (delivery::Cursor* group = exchange_.cursors().find(groups_to_measure_.back())) {
    const Survey found = survey(*group);
    if (!found.is_exact) return;
    measured_groups_.push_back({group->key().name, group->key().filter, group->members().size(),
                                group->inflight(), found.messages, found.oldest_unix_ms.value_or(0)});
  }
  groups_to_measure_.pop_back();
  if (!groups_to_measure_.empty()) return;
  stats_.groups.assign(measured_groups_.rbegin(), measured_groups_.rend());
  measured_groups_.clear();
}

}  // namespace pssp::persistence
