#include "broker/persistence/mqtt/mqtt_saver.h"

#include "common/base/log.h"

namespace pssp::persistence {
namespace {

constexpr auto kMqttRoundInterval = std::chrono::milliseconds(400);
constexpr auto kMqttSaveRetry = std::chrono::milliseconds(250);

int64_t cost_of_saving(const MqttSession::State& state) {
  return (3 * store::cost::kSqlWrite) +
         static_cast<int64_t>((state.sent.size() + state.received.size() + state.subscriptions.size()) / 2);
}

}  // namespace

void MqttSaver::load(const std::function<MqttSession&(int64_t, std::string)>& take,
                     const std::function<void(SavedWill)>& take_will) {
  last_row_ = tables_.last_session_id();
  last_will_id_ = tables_.last_will_id();
  erased_rows_ = tables_.for_each_session(
      store_.log.sequence_floor(),
      [&](int64_t principal, std::string client_identifier, MqttSession::State state) {
        MqttSession& session = take(principal, std::move(client_identifier));
        session.state = std::move(state);
        by_row_.emplace(session.state.row, &session);
      });
  const std::vector<int64_t> damaged_wills = tables_.for_each_will(take_will);
  erased_wills_.insert(erased_wills_.end(), damaged_wills.begin(), damaged_wills.end());
  if (erased_rows_.empty() && damaged_wills.empty()) return;
  log::warning("damaged MQTT sessions and wills are left out",
               {{"sessions", erased_rows_.size()}, {"wills", damaged_wills.size()}});
}

void MqttSaver::add(MqttSession& session) {
  session.state.row = ++last_row_;
  session.state.are_subscriptions_unsaved = true;
  by_row_.emplace(session.state.row, &session);
}

void MqttSaver::erase(MqttSession& session) {
  if (!session.is_lasting()) return;
  by_row_.erase(session.state.row);
  erased_rows_.push_back(session.state.row);
  session.state.row = 0;
}

void MqttSaver::erase_will(int64_t id) {
  if (new_wills_.erase(id) == 0) erased_wills_.push_back(id);
}

void MqttSaver::save_then(MqttSession& session, std::function<void()> action) {
  if (!session.is_lasting() && !has_work()) return store_.committer.when_durable(std::move(action));
  session.state.is_unsaved = true;
  jobs_.push_back({session.state.row, std::move(action)});
}

void MqttSaver::step(Now now, store::Budget& budget) {
  if (now.steady < retry_at_) return;
  if (round_.empty() && !changed_.empty() && now.steady >= next_round_) {
    next_round_ = now.steady + kMqttRoundInterval;
    queue_changed();
  }
  if ((has_work() || !round_.empty()) && !save_some(budget)) retry_at_ = now.steady + kMqttSaveRetry;
}

Instant MqttSaver::next_deadline() const {
  if (has_work() || !round_.empty()) return retry_at_;
  return changed_.empty() ? kNever : std::max(next_round_, retry_at_);
}

void MqttSaver::queue_changed() {
  round_.insert(round_.end(), changed_.begin(), changed_.end());
  changed_.clear();
}

bool MqttSaver::save_all() {
  queue_changed();
  store::Budget unlimited = store::Budget::unlimited();
  return save_some(unlimited);
}

bool MqttSaver::save_some(store::Budget& budget) {
  std::vector<MqttSession*> sessions;
  absl::btree_set<int64_t> taken;
  const auto take = [&](int64_t row, store::Budget& part) {
    part.spend(1);
    const auto found = by_row_.find(row);
    if (found == by_row_.end()) return;
    MqttSession::State& state = found->second->state;
    state.must_save_sent = state.must_save_sent && state.sent.needs_saving();
    if (!(state.is_unsaved || state.must_save_sent) || !taken.insert(row).second) return;
    sessions.push_back(found->second);
    part.spend(cost_of_saving(state));
  };
  // The round has a part of its own, so that a stream of jobs cannot starve it.
  store::Budget for_round = budget.part(4);
  size_t from_round = 0;
  size_t from_jobs = 0;
  while (from_round < round_.size() && !for_round.is_spent()) take(round_[from_round++], for_round);
  while (from_jobs < jobs_.size() && (from_jobs == 0 || !budget.is_spent()))
    take(jobs_[from_jobs++].row, budget);
  if (!write(sessions, budget)) return false;

  round_.erase(round_.begin(), round_.begin() + static_cast<std::ptrdiff_t>(from_round));
  for (; from_jobs > 0; --from_jobs) {
    store_.committer.when_durable(std::move(jobs_.front().action));
    jobs_.pop_front();
  }
  return true;
}

// If the broker stops between the two transactions, a session has IDs for messages that its cursors are no
// longer owed, which resuming clears up. The other order could send a QoS 2 message twice.
bool MqttSaver::write(const std::vector<MqttSession*>& sessions, store::Budget& budget) {
  if (sessions.empty() && new_wills_.empty() && erased_wills_.empty() && erased_rows_.empty()) return true;
  std::vector<store::CursorId> cursors;
  for (const MqttSession* session : sessions)
    cursors.insert(cursors.end(), session->state.cursors_to_save.begin(),
                   session->state.cursors_to_save.end());
  while (!cursors.empty()) {
    store::Budget unlimited = store::Budget::unlimited();
    if (!cursors_.save(cursors, delivery::CursorSet::Urgency::all, unlimited)) return false;
  }

  size_t bytes = 0;
  const bool is_saved = store_.committer.commit([&](store::Transaction&) {
    for (const int64_t id : erased_wills_) tables_.erase_will(id);
    for (const int64_t row : erased_rows_) tables_.erase_session(row);
    for (const auto& [id, will] : new_wills_) bytes += tables_.write(*will);
    for (const MqttSession* session : sessions) bytes += tables_.write(*session, store_.log.end());
  });
  budget.spend(store::cost::kTransaction, static_cast<int64_t>(bytes));
  if (!is_saved) return false;

  erased_wills_.clear();
  erased_rows_.clear();
  new_wills_.clear();
  for (MqttSession* session : sessions) {
    MqttSession::State& state = session->state;
    state.is_unsaved = state.must_save_sent = state.are_subscriptions_unsaved = false;
    state.cursors_to_save.clear();
    state.sent.note_saved();
  }
  return true;
}

}  // namespace pssp::persistence
