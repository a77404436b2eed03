#include "broker/network/mqtt/subscriptions.h"

#include <algorithm>

#include "broker/network/refusals.h"
#include "common/mqtt/refusals.h"

namespace pssp::network {
namespace {

// A group has no QoS 2, since its deliveries move between members, and gaps are not stored.
uint8_t granted_qos(const mqtt::FilterRequest& request, bool is_in_group) {
  if (is_in_group) return 1;
  return request.text == MqttOutput::kGapTopic ? 0 : request.options.qos;
}

messages::RetainHandling handling_of(const mqtt::SubscriptionOptions& options) {
  return static_cast<messages::RetainHandling>(options.retain_handling);  // Both are numbered as in 5.0.
}

}  // namespace

bool MqttSubscriptions::has_pending(const mqtt::FilterList& packet) const {
  return !subscribes_.empty() && std::ranges::any_of(packet.filters, [&](const mqtt::FilterRequest& request) {
    const auto found = ids_.find(request.text);
    return found != ids_.end() && entries_.at(found->second).stage != Stage::routed;
  });
}

void MqttSubscriptions::on_subscribe(const mqtt::FilterList& packet, Instant now) {
  Pending pending{packet.packet_id, std::vector<mqtt::Reason>(packet.filters.size())};
  auto wanted = std::make_unique<std::vector<messages::MqttSubscription>>();
  for (uint32_t position = 0; position < packet.filters.size(); ++position) {
    const mqtt::FilterRequest& request = packet.filters[position];
    const wire::OrError<std::string> outcome = authorize(request);
    if (const auto* refusal = std::get_if<wire::Error>(&outcome)) {
      refuse(pending, position, request.text, *refusal, now);
      continue;
    }
    const auto& group = std::get<std::string>(outcome);
    const uint32_t id = enter(request, group);
    const uint8_t qos = granted_qos(request, !group.empty());
    pending.reasons[position] = static_cast<mqtt::Reason>(qos);
    pending.changes.push_back({id, position, {packet.subscription_identifier, request.options.no_local}});
    wanted->push_back({.id = id,
                       .text = std::string(request.text),
                       .filter = std::string(request.parts.filter),
                       .share_group = group,
                       .qos = qos,
                       .no_local = request.options.no_local,
                       .retain_as_published = request.options.retain_as_published,
                       .retain_handling = handling_of(request.options),
                       .identifier = packet.subscription_identifier});
  }
  if (wanted->empty()) return send_suback(pending);
  pending_filters_ += pending.reasons.size();
  subscribes_.push_back(std::move(pending));
  parts_.storage.add_command(terms_.session, messages::MqttSubscribe{std::move(wanted)});
}

wire::OrError<std::string> MqttSubscriptions::authorize(const mqtt::FilterRequest& request) const {
  namespace code = wire::code;
  if (request.refusal) return wire::make_error(code::kInvalidFilter, std::string(request.refusal->text));
  const auto found = ids_.find(request.text);
  if (found == ids_.end() && highest_id_ == UINT32_MAX) {
    return wire::make_error(code::kLimitExceeded, "a connection may subscribe 2^32 times");
  }
  // The same filter again keeps its place, also in a group that it would no longer choose.
  const std::string_view named_group =
      found != ids_.end() ? entries_.at(found->second).interest.share_group : request.parts.share_group;
  wire::OrError<std::string> outcome =
      terms_.principal->authorize({.filter = std::string(request.parts.filter),
                                   .qos = std::min<uint8_t>(request.options.qos, 1),
                                   .share_group = std::string(named_group)});
  const auto* group = std::get_if<std::string>(&outcome);
  if (group != nullptr && !group->empty() && request.options.no_local) {
    return wire::make_error(code::kInvalidRequest, "a subscription in a group cannot have No Local");
  }
  return outcome;
}

uint32_t MqttSubscriptions::enter(const mqtt::FilterRequest& request, std::string share_group) {
  if (const auto found = ids_.find(request.text); found != ids_.end()) {
    Entry& entry = entries_.at(found->second);
    if (entry.stage == Stage::routed) entry.stage = Stage::changing;
    return found->second;
  }
  add(highest_id_ + 1, request.text, {std::string(request.parts.filter), std::move(share_group)});
  return highest_id_;
}

MqttSubscriptions::Entry& MqttSubscriptions::add(uint32_t id, std::string_view text,
                                                 const Interest& interest) {
  highest_id_ = std::max(highest_id_, id);
  Entry& entry = entries_.try_emplace(id, id, std::string(text), interest, routes_, output_).first->second;
  ids_.emplace(entry.subscription.text(), id);
  return entry;
}

void MqttSubscriptions::route(Entry& entry, const MqttSubscription::Options& options) {
  entry.subscription.set_options(options);
  if (entry.subscription.text() == MqttOutput::kGapTopic) output_.set_gap_subscription(options.identifier);
  if (entry.stage == Stage::requested) routes_.add(entry.subscription, entry.interest, *terms_.principal);
  entry.stage = Stage::routed;
}

void MqttSubscriptions::refuse(Pending& pending, size_t position, std::string_view text,
                               const wire::Error& error, Instant now) {
  pending.reasons[position] = mqtt::reason_for(mqtt::PacketType::suback, error.code);
  if (pending.problem.empty()) pending.problem = error.message;
  parts_.tenants.note_refusal(*terms_.principal, error, text, now);
}

void MqttSubscriptions::on_unsubscribe(const mqtt::FilterList& packet) {
  Pending pending{packet.packet_id,
                  std::vector(packet.filters.size(), mqtt::Reason::no_subscription_existed)};
  auto ids = std::make_unique<std::vector<uint32_t>>();
  for (uint32_t position = 0; position < packet.filters.size(); ++position) {
    const auto found = ids_.find(packet.filters[position].text);
    if (found == ids_.end()) continue;
    const uint32_t id = found->second;
    withdraw(entries_.at(id));
    pending.reasons[position] = mqtt::Reason::success;
    pending.changes.push_back({id, position, {}});
    ids->push_back(id);
  }
  if (ids->empty()) return send_unsuback(pending);
  pending_filters_ += pending.reasons.size();
  unsubscribes_.push_back(std::move(pending));
  parts_.storage.add_command(terms_.session, messages::MqttUnsubscribe{std::move(ids)});
}

void MqttSubscriptions::withdraw(Entry& entry) {
  entry.stage = Stage::withdrawn;
  entry.withdrawal = routes_.router().withdraw(entry.subscription);
  ids_.erase(entry.subscription.text());
  if (entry.subscription.text() == MqttOutput::kGapTopic) output_.set_gap_subscription(std::nullopt);
}

void MqttSubscriptions::resume(const std::vector<messages::MqttSubscription>& subscriptions) {
  parts_.work.spend(WorkBudget::kJsonCost * subscriptions.size());
  for (const messages::MqttSubscription& stored : subscriptions) {
    route(add(stored.id, stored.text, {stored.filter, stored.share_group}),
          {stored.identifier, stored.no_local});
  }
}

void MqttSubscriptions::on_subscribed(const messages::MqttSubscribed& event, Instant now) {
  PSSP_CHECK(!subscribes_.empty());
  Pending& pending = subscribes_.front();
  parts_.work.spend(WorkBudget::kJsonCost * pending.changes.size());
  std::vector<uint32_t> refused = event.refused_ids ? *event.refused_ids : std::vector<uint32_t>();
  std::ranges::sort(refused);
  for (const Change& change : pending.changes) {
    Entry& entry = entries_.at(change.id);
    if (!std::ranges::binary_search(refused, change.id)) {
      route(entry, change.options);
      continue;
    }
    refuse(pending, change.position, entry.subscription.text(),
           wire::make_error(wire::code::kLimitExceeded,
                            "a limit on subscriptions or cursors is reached, or the broker's disk is full"),
           now);
    withdraw(entry);
  }
  for (const uint32_t id : refused) end(id);
  send_suback(pending);
  pending_filters_ -= pending.reasons.size();
  subscribes_.pop_front();
}

void MqttSubscriptions::on_unsubscribed() {
  PSSP_CHECK(!unsubscribes_.empty());
  const Pending& pending = unsubscribes_.front();
  for (const Change& change : pending.changes)
    routes_.add_leaving(entries_.at(change.id).withdrawal, change.id);
  send_unsuback(pending);
  pending_filters_ -= pending.reasons.size();
  unsubscribes_.pop_front();
}

void MqttSubscriptions::on_deliveries(const messages::Deliveries& range, const messages::EventBatch& batch) {
  const auto found = entries_.find(range.subscription_id);
  Entry* entry = found != entries_.end() ? &found->second : nullptr;
  for (const messages::Delivery& delivery : std::span(batch.deliveries).subspan(range.first, range.count)) {
    deliver(entry, delivery, {delivery.content, delivery.has_headers, batch.owners[delivery.owner]});
  }
  output_.queue().add_cost(range.cost_bytes);
}

// A delivery that holds a packet ID has to be answered, so it goes out even if its subscription has ended.
void MqttSubscriptions::deliver(Entry* entry, const messages::Delivery& delivery,
                                const SharedContent& content) {
  const uint16_t packet_id = delivery.mqtt.packet_id;
  const bool has_credit = packet_id != 0 || delivery.stamp.delivery_id != 0 || delivery.stamp.retained;
  if (entry == nullptr && packet_id == 0) return;
  if (!has_credit && !entry->subscription.admit(content.bytes)) {
    ++parts_.counters.dropped;
    return;
  }
  const uint32_t identifier = entry != nullptr ? entry->subscription.options().identifier : 0;
  const mqtt::Reason outcome = output_.send(content, delivery.mqtt, identifier, has_credit);
  if (outcome == mqtt::Reason::success) return;
  if (packet_id == 0) {
    ++parts_.counters.dropped;
    return;
  }
  parts_.storage.add_command(terms_.session, messages::MqttAnswer{messages::MqttAnswer::Kind::unsendable,
                                                                  static_cast<uint8_t>(outcome), packet_id});
}

void MqttSubscriptions::on_gap(const messages::Gap& gap) {
  const auto found = entries_.find(gap.subscription_id);
  if (found == entries_.end()) return;
  output_.send_gap({{"filter", found->second.subscription.text()},
                    {"reason", to_string(gap.reason)},
                    {"messages", gap.messages},
                    {"throughOffset", gap.through_offset}});
}

void MqttSubscriptions::on_dropped(uint32_t id) {
  const auto found = entries_.find(id);
  if (found == entries_.end()) return;
  found->second.subscription.miss(1);
  ++parts_.counters.dropped;
}

void MqttSubscriptions::advance() {
  routes_.advance(entries_, [&](uint32_t id) { end(id); });
}

void MqttSubscriptions::end(uint32_t id) {
  const auto found = entries_.find(id);
  if (found == entries_.end()) return;
  Entry& entry = found->second;
  entry.subscription.report_missed();
  routes_.router().remove(entry.subscription);
  routes_.remove_leaving(entry.withdrawal, id);
  entries_.erase(found);
}

void MqttSubscriptions::end_all() {
  routes_.remove_all(entries_);
  for (auto& [id, entry] : entries_) entry.subscription.report_missed();
  ids_.clear();
  entries_.clear();
}

bool MqttSubscriptions::is_wanted(uint32_t id) const {
  const auto found = entries_.find(id);
  return found != entries_.end() && found->second.stage != Stage::withdrawn;
}

std::optional<wire::Error> MqttSubscriptions::find_revoked() const {
  for (const auto& [text, id] : ids_) {
    if (std::optional<wire::Error> refusal = entries_.at(id).interest.check_allowed(*terms_.principal)) {
      return refusal;
    }
  }
  return std::nullopt;
}

void MqttSubscriptions::follow_grants() {
  for (const auto& [text, id] : ids_) {
    Entry& entry = entries_.at(id);
    if (entry.stage != Stage::requested)
      routes_.follow_grant(entry.subscription, entry.interest, *terms_.principal);
  }
}

void MqttSubscriptions::send_suback(const Pending& pending) {
  output_.queue().add_reply([&](ByteBuffer& out) {
    mqtt::append_suback(out, output_.recipient(), pending.packet_id, pending.reasons, pending.problem);
  });
}

void MqttSubscriptions::send_unsuback(const Pending& pending) {
  output_.queue().add_reply([&](ByteBuffer& out) {
    mqtt::append_unsuback(out, output_.recipient(), pending.packet_id, pending.reasons);
  });
}

}  // namespace pssp::network
