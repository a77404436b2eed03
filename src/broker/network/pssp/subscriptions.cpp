#include "broker/network/pssp/subscriptions.h"

#include <algorithm>

#include "broker/network/pssp/answers.h"
#include "broker/network/pssp/protocol_violation.h"
#include "common/base/text.h"

namespace pssp::network {

void PsspSubscriptions::on_subscribe(std::string_view body, Instant now) {
  const json::Object object = json::parse_object(body);
  const uint32_t id = wire::read_subscription_id(object);
  if (id <= highest_id_) throw ProtocolViolation(concat("subscriptionId must be higher than ", highest_id_));
  highest_id_ = id;
  wire::OrError<wire::Subscribe> parsed = wire::parse_subscribe(object);
  if (const auto* refusal = std::get_if<wire::Error>(&parsed)) return on_refused(id, *refusal, now);
  auto request = std::make_unique<wire::Subscribe>(std::get<wire::Subscribe>(std::move(parsed)));
  const wire::OrError<std::string> group = terms_.principal->authorize(*request);
  if (const auto* refusal = std::get_if<wire::Error>(&group)) {
    parts_.tenants.note_refusal(*terms_.principal, *refusal, request->filter, now);
    return send_refusal(id, *refusal);
  }
  request->share_group = std::get<std::string>(group);
  Entry& entry = entries_.try_emplace(id, id, routes_).first->second;
  entry.interest = std::make_unique<Interest>(Interest{request->filter, request->share_group});
  entry.is_live = !request->until;
  ++pending_;
  parts_.storage.add_command(terms_.session, messages::Subscribe{std::move(request)});
}

void PsspSubscriptions::on_unsubscribe(std::string_view body) {
  const json::Object object = json::parse_object(body);
  const messages::Unsubscribe command{wire::read_subscription_id(object), object.boolean_or("drain", false),
                                      object.boolean_or("forget", false)};
  const auto found = entries_.find(command.subscription_id);
  if (found != entries_.end() && !found->second.is_withdrawn) {
    found->second.is_withdrawn = true;
    found->second.withdrawal = routes_.router().withdraw(found->second.subscription);
  }
  parts_.storage.add_command(terms_.session, command);
}

void PsspSubscriptions::on_ack(std::string_view body) {
  constexpr size_t kRangeBytes = sizeof(uint64_t) + sizeof(uint32_t);
  ByteReader reader(body);
  const auto id = reader.read<uint32_t>();
  if (reader.at_end() || reader.rest().size() % kRangeBytes != 0)
    throw ProtocolViolation("the body is malformed");
  while (!reader.at_end()) {
    auto first = reader.read<uint64_t>();
    auto count = reader.read<uint32_t>();
    const uint64_t last = count == 0 ? first : first + std::min<uint64_t>(count - 1, UINT64_MAX - first);
    if (!check_delivery(id, last) || count == 0) continue;
    if (first == 0) {  // No delivery has this ID.
      ++first;
      --count;
    }
    parts_.storage.add_ack(terms_.session, {id, count, first});
  }
}

void PsspSubscriptions::on_nack(std::string_view body, uint8_t flags) {
  ByteReader reader(body);
  const auto id = reader.read<uint32_t>();
  const auto delivery_id = reader.read<uint64_t>();
  const uint32_t delay_ms = std::min(reader.read<uint32_t>(), wire::kMaxNackDelayMs);
  if (!reader.ok()) throw ProtocolViolation("the body is malformed");
  const std::string_view reason = reader.rest();
  if (reason.size() > wire::kMaxNackReasonBytes || !is_valid_utf8(reason)) {
    throw ProtocolViolation(concat("a reason is up to ", wire::kMaxNackReasonBytes, " bytes of UTF-8"));
  }
  if (!check_delivery(id, delivery_id)) return;
  messages::Nack nack{id, delay_ms, delivery_id, (flags & wire::flag::kNotAttempted) == 0};
  if (!reason.empty()) nack.reason = std::make_unique<std::string>(reason);
  parts_.storage.add_command(terms_.session, std::move(nack));
}

void PsspSubscriptions::on_wait(std::string_view body) {
  ByteReader reader(body);
  const messages::Wait wait{reader.read<uint32_t>(), reader.read<uint64_t>()};
  if (!reader.ok() || !reader.at_end()) throw ProtocolViolation("the body is malformed");
  if (check_delivery(wait.subscription_id, wait.delivery_id))
    parts_.storage.add_command(terms_.session, wait);
}

bool PsspSubscriptions::check_delivery(uint32_t subscription_id, uint64_t delivery_id) const {
  if (subscription_id > highest_id_)
    throw ProtocolViolation(concat("there is no subscription ", subscription_id));
  const auto found = entries_.find(subscription_id);
  if (found == entries_.end()) return false;
  if (delivery_id > found->second.last_delivery_id) {
    throw ProtocolViolation(concat("subscription ", subscription_id, " has had no delivery ", delivery_id));
  }
  return delivery_id > 0;
}

PsspSubscriptions::Entry* PsspSubscriptions::find(uint32_t id) {
  const auto found = entries_.find(id);
  return found != entries_.end() && !found->second.is_revoked ? &found->second : nullptr;
}

void PsspSubscriptions::on_subscribed(const messages::Subscribed& event) {
  Entry* entry = find(event.subscription_id);
  // A session that is winding down has no entries, and its client still gets its answers.
  if (entry != nullptr || entries_.empty())
    routes_.queue().add_json(wire::FrameType::suback, suback_body(event));
  if (entry == nullptr) return;
  entry->is_pending = false;
  --pending_;
  if (entry->is_withdrawn || !entry->is_live) return;
  routes_.add(entry->subscription, *entry->interest, *terms_.principal);
  entry->interest.reset();
}

void PsspSubscriptions::on_refused(uint32_t id, const wire::Error& error, Instant now) {
  const auto found = entries_.find(id);
  if (found != entries_.end() && found->second.is_revoked) return;
  const Interest* interest = found != entries_.end() ? found->second.interest.get() : nullptr;
  parts_.tenants.note_refusal(*terms_.principal, error, interest != nullptr ? interest->filter : "", now);
  if (found != entries_.end()) end(found);
  send_refusal(id, error);
}

void PsspSubscriptions::on_end(uint32_t id, std::string_view of) {
  if (find(id) != nullptr)
    routes_.queue().add_json(wire::FrameType::end, {{"subscriptionId", id}, {"of", of}});
}

void PsspSubscriptions::on_unsubscribed(uint32_t id) {
  const auto found = entries_.find(id);
  if (found != entries_.end() && found->second.is_revoked) return end(found);
  // An entry that is still pending is younger than the UNSUBSCRIBE which this answers.
  if (found == entries_.end() || found->second.is_pending) return send_unsuback(id);
  Entry& entry = found->second;
  ++entry.unsubacks_due;
  if (routes_.router().is_in_force(entry.withdrawal)) return end(found);
  routes_.add_leaving(entry.withdrawal, id);
}

void PsspSubscriptions::on_deliveries(const messages::Deliveries& range, const messages::EventBatch& batch) {
  if (Entry* entry = find(range.subscription_id)) {
    for (const messages::Delivery& delivery : std::span(batch.deliveries).subspan(range.first, range.count)) {
      const SharedContent content{delivery.content, delivery.has_headers, batch.owners[delivery.owner]};
      if (delivery.stamp.delivery_id != 0) entry->last_delivery_id = delivery.stamp.delivery_id;
      if (delivery.stamp.delivery_id != 0 || delivery.stamp.retained) {
        entry->subscription.deliver(delivery.stamp, content);
      } else if (!entry->subscription.offer(content)) {
        ++parts_.counters.dropped;
      }
    }
  }
  routes_.queue().add_cost(range.cost_bytes);
}

void PsspSubscriptions::on_dropped(uint32_t id) {
  Entry* entry = find(id);
  if (entry == nullptr) return;
  entry->subscription.miss(1);
  ++parts_.counters.dropped;
}

void PsspSubscriptions::advance() {
  routes_.advance(entries_, [&](uint32_t id) { end(entries_.find(id)); });
}

void PsspSubscriptions::end_all() {
  routes_.remove_all(entries_);
  while (!entries_.empty()) end(entries_.begin());
}

void PsspSubscriptions::end_revoked() {
  for (auto& [id, entry] : entries_) {
    if (entry.is_withdrawn) continue;
    const Interest interest =
        entry.interest ? *entry.interest : routes_.router().interest_of(entry.subscription);
    std::optional<wire::Error> refusal = interest.check_allowed(*terms_.principal);
    if (!refusal) {
      if (!entry.interest) routes_.follow_grant(entry.subscription, interest, *terms_.principal);
      continue;
    }
    routes_.router().remove(entry.subscription);
    entry.subscription.report_missed();
    entry.is_withdrawn = entry.is_revoked = true;
    send_refusal(id, std::move(*refusal));
    parts_.storage.add_command(terms_.session, messages::Unsubscribe{id, false, false});
  }
}

void PsspSubscriptions::end(Entries::iterator position) {
  auto& [id, entry] = *position;
  entry.subscription.report_missed();
  routes_.router().remove(entry.subscription);
  if (entry.is_pending) --pending_;
  routes_.remove_leaving(entry.withdrawal, id);
  for (; entry.unsubacks_due > 0; --entry.unsubacks_due) send_unsuback(id);
  entries_.erase(position);
}

void PsspSubscriptions::send_refusal(uint32_t id, wire::Error error) {
  error.subscription_id = id;
  routes_.queue().add_error(error, wire::Severity::non_fatal);
}

void PsspSubscriptions::send_unsuback(uint32_t id) {
  routes_.queue().add_json(wire::FrameType::unsuback, {{"subscriptionId", id}});
}

}  // namespace pssp::network
