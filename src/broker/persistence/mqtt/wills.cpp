#include "broker/persistence/mqtt/wills.h"

namespace pssp::persistence {
namespace {

constexpr size_t kWillsPerCommit = 512;
constexpr size_t kWillBytesPerCommit = 512 * kKiB;

size_t stored_bytes_of(const SavedWill& will) {
  // A new topic is named in a note too.
  return will.message.content.size() + wire::topic_of(will.message.content).size() +
         (2 * store::Row::kRecordOverheadBytes);
}

}  // namespace

store::Record message_of(const SavedWill& will, uint64_t unix_us) {
  const messages::Will& message = will.message;
  return {.stored_unix_us = unix_us,
          .expiry_seconds = message.expiry_seconds,
          .has_headers = message.has_headers,
          .content = message.content,
          .traits = {.retain = message.retain, .is_qos2 = message.qos == 2, .origin = will.origin}};
}

void Wills::add(MqttSession& session, uint64_t origin, uint64_t credentials, messages::Will message) {
  restore(session, {saver_.next_will_id(), session.principal, session.client_identifier, origin, credentials,
                    std::move(message)});
  saver_.add_will(by_id_.at(session.will).will);
}

void Wills::restore(MqttSession& session, SavedWill&& will) {
  cancel(session);  // After a crash, an older will may have kept its row although it was published.
  session.will = will.id;
  by_id_.try_emplace(session.will, std::move(will), session, delays_);
}

Wills::Entry* Wills::find_waiting(const MqttSession& session) {
  const auto found = by_id_.find(session.will);
  return found == by_id_.end() || found->second.is_on_its_way ? nullptr : &found->second;
}

void Wills::start_delay(MqttSession& session, Now now) {
  if (Entry* entry = find_waiting(session))
    entry->delay.set_no_later_than(now.steady + std::chrono::seconds(entry->will.message.delay_seconds));
}

void Wills::publish_now(MqttSession& session, Now now) {
  if (Entry* entry = find_waiting(session)) entry->delay.set_no_later_than(now.steady);
}

void Wills::cancel(MqttSession& session) {
  Entry* entry = find_waiting(session);
  if (entry == nullptr) return;
  saver_.erase_will(entry->will.id);
  remove(*entry);
}

void Wills::revoke(MqttSession& session) {
  cancel(session);
  if (const auto found = by_id_.find(session.will); found != by_id_.end()) found->second.principal.reset();
}

bool Wills::is_due(const MqttSession& session, Now now) const {
  const auto found = by_id_.find(session.will);
  return found != by_id_.end() &&
         (found->second.is_on_its_way || found->second.delay.deadline() <= now.steady);
}

void Wills::step(Now now, store::Budget& budget) {
  while (!budget.is_spent()) {
    const std::optional<Entry*> entry = delays_.take_due(now.steady);
    if (!entry) return;
    budget.spend(3 * store::cost::kSearch);
    publish(**entry, now);
  }
}

// The principal is read again, since its permissions may have changed during the delay or a restart.
void Wills::publish(Entry& entry, Now now) {
  const messages::Will& message = entry.will.message;
  const std::string_view topic = wire::topic_of(message.content);
  std::optional<auth::Principal> principal = store_.principals.find(entry.will.principal);
  size_t likely_filter = 0;
  if (!principal || credentials_of(*principal) != entry.will.credentials ||
      principal->has_expired(now.unix_ms()) ||
      !auth::PackedPrincipal(*principal).may_publish(topic, likely_filter))
    return drop(entry);

  entry.is_on_its_way = true;
  if (message.qos > 0) {
    entry.principal = std::make_unique<auth::PackedPrincipal>(*principal);
    // Its row has to be durable before its note, or after a crash the note could spend another with its ID.
    return saver_.save_then(entry.session, [this, &entry] { due_.push_back(&entry); });
  }
  const store::Record record = message_of(entry.will, now.unix_us);
  if (relay_.publish(std::make_shared<const retained::Value>(record), now,
                     [this, &entry] { on_relayed(entry); }))
    return;
  warnings_.write(now.steady, log::Level::warning,
                  "a will is dropped, since retention.retained_max_bytes is reached",
                  {{"clientId", principal->client_id}, {"topic", topic}});
  drop(entry);
}

size_t Wills::commit_count() const {
  size_t count = 0;
  for (size_t bytes = 0; count < std::min(due_.size(), kWillsPerCommit) && bytes < kWillBytesPerCommit;
       ++count)
    bytes += stored_bytes_of(due_[count]->will);
  return count;
}

size_t Wills::bytes() const {
  size_t bytes = 0;
  for (size_t count = is_ready() ? commit_count() : 0; count > 0; --count)
    bytes += stored_bytes_of(due_[count - 1]->will);
  return bytes;
}

void Wills::add_to_commit(const std::function<bool(const Due&)>& add) {
  for (size_t left = is_ready() ? commit_count() : 0; left > 0; --left) {
    Entry& entry = *due_[being_stored_];
    if (entry.principal && add({entry.will, *entry.principal})) {
      ++being_stored_;
      continue;
    }
    due_.erase(due_.begin() + static_cast<std::ptrdiff_t>(being_stored_));
    drop(entry);
  }
}

void Wills::on_stored() {
  for (; being_stored_ > 0; --being_stored_) {
    Entry& entry = *due_.front();
    due_.pop_front();
    saver_.forget_will(entry.will.id);
    spend(entry);
  }
}

void Wills::on_failed(Now now) {
  being_stored_ = 0;
  for (Entry* entry : std::exchange(due_, {})) {
    if (entry->session.connections.empty()) {
      due_.push_back(entry);
      continue;
    }
    warnings_.write(now.steady, log::Level::warning,
                    "a will is dropped, since storage is full and its client has returned",
                    {{"topic", wire::topic_of(entry->will.message.content)}});
    drop(*entry);
  }
}

// A retained will keeps its row until its value is saved, or a crash could leave its topic saying "online".
void Wills::on_relayed(Entry& entry) {
  if (!entry.will.message.retain) return drop(entry);
  saver_.forget_will(entry.will.id);
  relay_.when_saved([this, id = entry.will.id] { saver_.erase_will(id); });
  spend(entry);
}

void Wills::drop(Entry& entry) {
  saver_.erase_will(entry.will.id);
  spend(entry);
}

void Wills::spend(Entry& entry) {
  MqttSession& session = entry.session;
  remove(entry);
  on_spent_(session);
}

void Wills::remove(Entry& entry) {
  entry.session.will = 0;
  by_id_.erase(int64_t{entry.will.id});
}

}  // namespace pssp::persistence
