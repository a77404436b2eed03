#include "broker/persistence/upkeep.h"

#include <algorithm>

#include "broker/persistence/survey.h"

namespace pssp::persistence {
namespace {

using std::chrono::seconds;

// Acknowledgements must reach the disk within a second, syncing included.
constexpr auto kTick = std::chrono::milliseconds(400);
constexpr size_t kCursorsPerSave = 2048;

// A step that finds the disk full has changed nothing, and the next tick finds the same work again. The other
// steps go on, since some of them free space.
template <typename Step>
void unless_full(Step step) {
  try {
    step();
  } catch (const store::StorageFull&) {
    return;
  }
}

}  // namespace

void Upkeep::run(Now now) {
  if (now.steady >= next_tick_) unless_full([&] { tick(now); });
  unless_full([&] { retention_.seal_if_ripe(now); });
  if (has_steps_left_) take_steps(now);
  store_.database.checkpoint_if_due();
}

void Upkeep::tick(Now now) {
  const config::Retention& settings = exchange_.config().retention;
  next_tick_ = now.steady + kTick;
  has_steps_left_ = is_evicting_ = is_removing_old_ = true;
  cursors_to_save_ = exchange_.cursors().unsaved();
  ingest_.check_whether_still_full(now);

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
    unless_full([&] { exchange_.cursors().save(kCursorsPerSave); });
    cursors_to_save_ -= std::min(cursors_to_save_, kCursorsPerSave);
  }
  const auto step_if = [](bool& goes_on, auto step) {
    if (std::exchange(goes_on, false)) unless_full([&] { goes_on = step(); });
  };
  step_if(is_evicting_, [&] { return retention_.make_room(0, now); });
  step_if(is_removing_old_, [&] { return retention_.remove_old(now); });
  step_if(is_removing_idle_, [&] { return retention_.remove_idle_cursors(now); });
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
