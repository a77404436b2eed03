#include "broker/persistence/upkeep.h"

#include <algorithm>

#include "broker/persistence/survey.h"
#include "common/base/log.h"

namespace pssp::persistence {
namespace {

using std::chrono::seconds;

// Acknowledgements must reach the disk within a second, syncing included.
constexpr auto kTick = std::chrono::milliseconds(400);
constexpr auto kLossWarningInterval = seconds(10);
// A step of counting a group's backlog takes about a millisecond. After a start all are counted anew, just
// when the devices come back, and each step of their resuming would wait for one.
constexpr auto kCountingInterval = std::chrono::milliseconds(4);

uint64_t milliseconds_before(Now now, std::chrono::milliseconds age) {
  return now.unix_ms() - std::min<uint64_t>(now.unix_ms(), age.count());
}

}  // namespace

void Upkeep::save_cursors(Now now, store::Budget& budget) {
  if (now.steady >= next_tick_) tick(now);
  if (!is_saving_) return;
  if (!cursors_.save(cursors_to_save_, delivery::CursorSet::Urgency::large_may_wait, budget))
    cursors_to_save_.clear();
  is_saving_ = !cursors_to_save_.empty();
  if (!is_saving_) store_.committer.sync_soon();
}

void Upkeep::tick(Now now) {
  const config::Retention& retention = settings_->retention;
  next_tick_ = now.steady + kTick;
  is_disk_full_ = false;
  if (is_saving_) {
    store_.committer.sync_soon();  // The round before has not ended, but what it has saved need not wait.
  } else {
    cursors_to_save_ = cursors_.unsaved_ids();
    is_saving_ = true;
  }
  ingest_.check_whether_still_full();
  store_.rows.release_unused();
  log_losses(now);

  if (now.steady >= next_survey_ && groups_to_measure_.empty()) {
    next_survey_ = now.steady + 2 * kTick;
    for (const delivery::Cursor* group : cursors_.groups()) groups_to_measure_.push_back(group->id());
    if (groups_to_measure_.empty()) stats_.groups.clear();
  }
  if (now.steady >= next_sweep_) {
    const seconds shortest = std::min({retention.max_age, retention.unused_cursor, retention.audit_max_age});
    next_sweep_ = now.steady + std::min(shortest / 4, seconds(10));
    if (!idle_sweep_from_) idle_sweep_from_ = 0;
    store_.audit.trim(store_.committer, milliseconds_before(now, retention.audit_max_age),
                      retention.audit_max_rows);
    store_.marks.find_silent(now.unix_ms());
  }
  if (now.steady >= next_marks_sweep_) {
    next_marks_sweep_ = now.steady + std::chrono::hours(1);
    store_.marks.forget_idle(now.unix_ms());
  }
}

void Upkeep::log_losses(Now now) {
  if (stats_.lost_to_retention == logged_losses_ || now.steady < next_loss_warning_) return;
  next_loss_warning_ = now.steady + kLossWarningInterval;
  log::warning(
      "retention has removed messages that were still owed: their subscribers get a GAP",
      {{"messages", stats_.lost_to_retention - logged_losses_}, {"lostInAll", stats_.lost_to_retention}});
  logged_losses_ = stats_.lost_to_retention;
}

void Upkeep::run(Now now, store::Budget& budget) {
  if (has_filing()) {
    store::Budget part = budget.part(2);
    file(part);
  }
  if (idle_sweep_from_) {
    store::Budget part = budget.part(2);
    remove_idle_cursors(now, part);
  }
  if (!groups_to_measure_.empty() && now.steady >= next_count_) {
    store::Budget part = budget.part(1);
    measure_next_group(now, part);
  }
}

Instant Upkeep::next_deadline() const {
  if (is_saving_ || has_filing() || idle_sweep_from_) return Instant();
  return groups_to_measure_.empty() ? next_tick_ : std::min(next_tick_, next_count_);
}

// A principal may have as many producers as connections, and after an outage they all need their marks.
void Upkeep::file(store::Budget& budget) {
  const size_t max_marks =
      std::max<size_t>(store::ProducerMarks::kMinPerPrincipal, settings_->limits.connections_per_principal);
  is_disk_full_ = !store_.notes.file_some(budget) || !store_.marks.file_some(max_marks, budget);
}

void Upkeep::remove_idle_cursors(Now now, store::Budget& budget) {
  const uint64_t group_limit_ms = milliseconds_before(now, settings_->retention.longest_age());
  const uint64_t broadcast_limit_ms = milliseconds_before(now, settings_->retention.unused_cursor);
  std::vector<delivery::Cursor*> idle;
  auto entry = cursors_.by_id().lower_bound(*idle_sweep_from_);
  for (; entry != cursors_.by_id().end() && !budget.is_spent(); ++entry) {
    delivery::Cursor& cursor = *entry->second;
    const uint64_t since = cursor.idle_since_unix_ms;
    const bool is_idle = since != 0 && since < (cursor.is_group() ? group_limit_ms : broadcast_limit_ms);
    if (is_idle) idle.push_back(&cursor);
    budget.spend(is_idle ? store::cost::kSqlWrite : 1);
  }
  idle_sweep_from_ = entry == cursors_.by_id().end() ? std::nullopt : std::optional(entry->first);
  if (idle.empty()) return;
  budget.spend(store::cost::kTransaction);
  const bool is_erased = store_.committer.commit([&](store::Transaction& transaction) {
    for (delivery::Cursor* cursor : idle) exchange_.erase(transaction, *cursor, now);
  });
  if (!is_erased) idle_sweep_from_.reset();
}

void Upkeep::measure_next_group(Now now, store::Budget& budget) {
  if (delivery::Cursor* group = cursors_.find(groups_to_measure_.back())) {
    const Survey found = survey(*group, budget);
    if (!found.is_exact) {
      next_count_ = now.steady + kCountingInterval;
      return;
    }
    measured_groups_.push_back(group_stats(cursors_, *group, found));
  }
  groups_to_measure_.pop_back();
  if (!groups_to_measure_.empty()) return;
  stats_.groups.assign(measured_groups_.rbegin(), measured_groups_.rend());
  measured_groups_.clear();
}

}  // namespace pssp::persistence
