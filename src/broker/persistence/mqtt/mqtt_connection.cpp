#include "broker/persistence/mqtt/mqtt_connection.h"

#include <algorithm>
#include <array>
#include <cstdio>

#include "common/base/text.h"

namespace pssp::persistence {
namespace {

using Stage = SentIds::Stage;

constexpr uint8_t kFirstFailingReason = 0x80;
// The window bounds the held deliveries that have a packet ID. Past this many in all, those at QoS 0 are
// dropped.
constexpr size_t kMaxHeldDeliveries = 4096;

// A message that goes out at all has a second left, since 0 would say that it never expires.
uint32_t seconds_left(const store::Record& record, uint64_t unix_ms) {
  if (record.expiry_seconds == 0) return 0;
  const uint64_t waited = (unix_ms - std::min(unix_ms, record.stored_unix_ms())) / 1000;
  return waited < record.expiry_seconds ? static_cast<uint32_t>(record.expiry_seconds - waited) : 1;
}

std::string describe_reason(uint8_t code) {
  std::array<char, 3> digits{};
  std::snprintf(digits.data(), digits.size(), "%02X", unsigned{code});
  return concat("MQTT reason code 0x", digits.data());
}

uint8_t qos_of(const store::Record& record) {
  if (record.offset == 0) return 0;
  return record.traits.is_qos2 ? 2 : 1;
}

}  // namespace

// ---- Deliveries

bool MqttConnection::has_room() const {
  const SentIds& sent = session.state.sent;
  return sent.out() < terms.window && sent.has_free_id();
}

bool MqttConnection::wants(const delivery::Subscription& subscription, const store::Record& record) {
  return record.traits.origin != terms.origin || !options_of(subscription).options.no_local;
}

bool MqttConnection::must_resend(const delivery::Subscription& subscription, store::Offset offset) const {
  return session.state.sent.find_unsent({subscription.cursor.id(), offset}).has_value();
}

uint64_t MqttConnection::carry(delivery::Subscription& subscription, messages::Delivery delivery,
                               const store::RowPtr& row, const store::Record& record, uint64_t least_cost) {
  const bool awaits_save = stamp(subscription, delivery, record);
  if (awaits_save || (!held_.empty() && !subscription.cursor.is_live()))
    return hold({subscription.id, delivery, row, awaits_save});
  return parts_.outbox.deliver(link.recipient, subscription.id, delivery, row, least_cost);
}

uint64_t MqttConnection::carry_value(delivery::Subscription& subscription, messages::Delivery delivery,
                                     const retained::ValuePtr& value, uint64_t least_cost) {
  const store::Record& record = value->record();
  if (!subscription.cursor.is_group() && !wants(subscription, record)) return 0;
  if (MqttSession::Subscription& saved = options_of(subscription); delivery.stamp.retained) {
    const bool is_qos2 = std::min(qos_of(record), saved.options.qos) == 2;
    const bool is_resend =
        session.state.sent.find_unsent({subscription.cursor.id(), record.offset, true}).has_value();
    const bool was_done =
        !saved.walked_to || (is_qos2 && saved.is_resumed && value->topic() <= *saved.walked_to);
    if (was_done && !is_resend) return 0;
    if (is_qos2 && saved.walked_to && value->topic() > *saved.walked_to) saved.walked_to = value->topic();
  }
  const bool awaits_save = stamp(subscription, delivery, record);
  if (!awaits_save && (held_.empty() || subscription.cursor.is_live()))
    return parts_.outbox.deliver(link.recipient, subscription.id, delivery, value, least_cost);
  if (!delivery.stamp.retained && held_.size() >= kMaxHeldDeliveries) {
    parts_.outbox.send(link.recipient, messages::Dropped{subscription.id});
    return 0;
  }
  return hold({subscription.id, delivery, value, awaits_save});
}

bool MqttConnection::stamp(delivery::Subscription& subscription, messages::Delivery& delivery,
                           const store::Record& record) {
  const messages::MqttSubscription& options = options_of(subscription).options;
  const bool is_value = delivery.stamp.retained;
  messages::MqttStamp& stamp = delivery.mqtt;
  stamp.expiry_seconds = seconds_left(record, parts_.store.lifetimes.unix_ms());
  stamp.retain = is_value || (options.retain_as_published && record.traits.retain);
  stamp.qos = std::min(qos_of(record), options.qos);
  if (stamp.qos == 0) return false;

  SentIds& sent = session.state.sent;
  const SentIds::Message message{subscription.cursor.id(), record.offset, is_value};
  const std::optional<uint16_t> earlier_id = sent.find_unsent(message);
  stamp.dup = earlier_id.has_value();
  stamp.packet_id = earlier_id
                        ? *earlier_id
                        : sent.add({message, stamp.qos == 2 ? Stage::awaiting_pubrec : Stage::awaiting_puback,
                                    subscription.cursor.is_group()});
  sent.mark_out(stamp.packet_id);
  SentIds::Entry& entry = *sent.find(stamp.packet_id);
  stamp.qos = entry.stage == Stage::awaiting_pubrec ? 2 : 1;
  if (!is_value) {
    entry.subscription_id = subscription.id;
    entry.delivery_id = delivery.stamp.delivery_id;
  }
  if (!entry.is_shared) {
    note_ids_changed();
    note_cursor_changed(message.cursor);
  }
  return stamp.qos == 2 && !earlier_id && session.is_lasting();
}

// It is charged its size meanwhile, so that credit bounds what is held.
uint64_t MqttConnection::hold(Held held) {
  if (held.awaits_save) save_then([](MqttConnection& self) { self.send_held(); });
  held_.push_back(std::move(held));
  return held_.back().delivery.content.size();
}

// Sends the first, whose save has ended, and those behind it that need none.
void MqttConnection::send_held() {
  do {
    const Held& held = held_.front();
    link.unsent_bytes -= std::min<uint64_t>(link.unsent_bytes, held.delivery.content.size());
    link.unsent_bytes += parts_.outbox.deliver(link.recipient, held.subscription_id, held.delivery,
                                               held.owner, parts_.exchange.least_delivery_cost());
    held_.pop_front();
  } while (!held_.empty() && !held_.front().awaits_save);
  parts_.exchange.resume(link);
  parts_.walks.wake(link.recipient.session);
}

void MqttConnection::on_values_sent(delivery::Subscription& subscription) {
  options_of(subscription).walked_to.reset();
  session.state.is_unsaved = true;
  parts_.saver.save_soon(session);
  // A value that has changed since an earlier connection got it cannot be sent again.
  SentIds& sent = session.state.sent;
  if (!sent.has_unsent_values(subscription.cursor.id())) return;
  for (const uint16_t id : sent.unsent_ids()) {
    const SentIds::Message message = sent.find(id)->message;
    if (!message.is_value || message.cursor != subscription.cursor.id()) continue;
    give_up(id);
    if (sent.find(id) != nullptr) release_when_saved(id);
  }
}

void MqttConnection::on_end(delivery::Subscription& subscription) {
  if (!subscription.outstanding().empty()) session.state.sent.detach_subscription(subscription.id);
}

void MqttConnection::note_ids_changed() {
  if (session.state.must_save_sent) return;
  session.state.must_save_sent = true;
  parts_.saver.save_soon(session);
}

void MqttConnection::note_cursor_changed(store::CursorId cursor) {
  if (session.is_lasting()) session.state.cursors_to_save.insert(cursor);
}

// ---- Answers

void MqttConnection::apply(const messages::MqttAnswer& answer, Now now) {
  using Kind = messages::MqttAnswer::Kind;
  SentIds& sent = session.state.sent;
  const uint16_t id = answer.packet_id;
  const SentIds::Entry* entry = sent.find(id);
  const auto is_at = [entry](Stage stage) { return entry != nullptr && entry->stage == stage; };
  const bool is_refusal = answer.kind == Kind::unsendable || answer.reason_code >= kFirstFailingReason;

  if (answer.kind == Kind::pubrec && !is_refusal) {
    if (!is_at(Stage::awaiting_pubrec) && !is_at(Stage::awaiting_pubcomp))
      return send(messages::MqttRelease{id, false});
    if (is_at(Stage::awaiting_pubrec)) {
      settle(*entry, std::nullopt, now);
      sent.release(id);
    }
    return release_when_saved(id);
  }
  const bool is_awaited = answer.kind == Kind::puback   ? is_at(Stage::awaiting_puback)
                          : answer.kind == Kind::pubrec ? is_at(Stage::awaiting_pubrec)
                          : answer.kind == Kind::pubcomp
                              ? is_at(Stage::awaiting_pubcomp)
                              : entry != nullptr && !is_at(Stage::awaiting_pubcomp);
  if (!is_awaited) return;
  if (answer.kind != Kind::pubcomp)
    settle(*entry, is_refusal ? std::optional(answer.reason_code) : std::nullopt, now);
  if (!entry->is_shared) note_ids_changed();
  sent.erase(id);
  parts_.exchange.resume(link);
}

void MqttConnection::settle(const SentIds::Entry& entry, std::optional<uint8_t> refusal, Now now) {
  delivery::Exchange& exchange = parts_.exchange;
  if (entry.stage == Stage::awaiting_pubrec) note_cursor_changed(entry.message.cursor);
  if (entry.subscription_id == 0) {
    parts_.stats.rejected += static_cast<uint64_t>(refusal.has_value());
    if (!entry.is_out && !entry.message.is_value) exchange.settle(entry.message.cursor, entry.message.offset);
  } else if (refusal) {
    auto reason = std::make_unique<std::string>(describe_reason(*refusal));
    exchange.apply(link,
                   messages::Nack{entry.subscription_id, 0, entry.delivery_id, true, true, std::move(reason)},
                   now);
  } else {
    exchange.apply(link, messages::Ack{entry.subscription_id, 1, entry.delivery_id}, now);
  }
}

void MqttConnection::release_when_saved(uint16_t packet_id) {
  if (!session.is_lasting()) return send(messages::MqttRelease{packet_id, true});
  save_then([packet_id](MqttConnection& self) { self.send(messages::MqttRelease{packet_id, true}); });
}

// ---- Resuming

// At QoS 2 the client may still hold the ID, and would swallow the next message that has it.
void MqttConnection::give_up(uint16_t packet_id) {
  SentIds& sent = session.state.sent;
  sent.find(packet_id)->stage == Stage::awaiting_pubrec ? sent.release(packet_id) : sent.erase(packet_id);
}

void MqttConnection::drop_lost_ids() {
  SentIds& sent = session.state.sent;
  if (sent.empty()) return;
  absl::btree_set<store::CursorId> cursors;
  for (const auto& [id, subscription] : link.subscriptions) cursors.insert(subscription->cursor.id());
  for (const uint16_t id : sent.unsent_ids()) {
    const SentIds::Message message = sent.find(id)->message;
    const bool will_come = cursors.contains(message.cursor) &&
                           (message.is_value || parts_.cursors.still_owes(message.cursor, message.offset));
    if (will_come) continue;
    give_up(id);
    note_cursor_changed(message.cursor);
  }
}

void MqttConnection::resend_releases() {
  for (const uint16_t id : session.state.sent.released_ids()) {
    session.state.sent.mark_out(id);
    send(messages::MqttRelease{id, true});
  }
}

// ---- Incoming QoS 2

void MqttConnection::note_received(uint16_t packet_id, store::Offset offset, store::Append& append) {
  session.state.received.emplace(packet_id, offset);
  if (session.is_lasting()) append.notes().add(store::PacketIdNote{session.state.row, packet_id, offset});
}

// The session's publishes keep the connection from being released, so it is still there for the answer.
void MqttConnection::complete(messages::MqttCompleted event, std::function<void()> done) {
  auto answer = [this, event, done = std::move(done)] {
    parts_.outbox.answer(link.recipient, event);
    done();
  };
  session.is_lasting() ? parts_.saver.save_then(session, std::move(answer)) : answer();
}

}  // namespace pssp::persistence
