#include "broker/network/pssp/subscriptions.h"

#include <algorithm>

#include "broker/network/pssp/answers.h"
#include "common/base/text.h"

namespace pssp::network {

void Subscriptions::on_subscribe(std::string_view body) {
  const json::Object object = json::parse_object(body);
  const uint32_t id = wire::read_subscription_id(object);
  if (id <= highest_id_) throw Failure(concat("subscriptionId must be higher than ", highest_id_));
  highest_id_ = id;
  const auto refuse = [&](wire::Error error) {
    error.subscription_id = id;
    outbox_.add_error(error, wire::Severity::non_fatal);
  };
  wire::OrError<wire::Subscribe> parsed = wire::parse_subscribe(object);
  if (const auto* refusal = std::get_if<wire::Error>(&parsed)) return refuse(*refusal);
  auto request = std::make_unique<wire::Subscribe>(std::get<wire::Subscribe>(std::move(parsed)));
  const wire::OrError<std::string> group = terms_.principal->authorize(*request);
  if (const auto* refusal = std::get_if<wire::Error>(&group)) return refuse(*refusal);
  request->share_group = std::get<std::string>(group);
  entries_.try_emplace(id, id, outbox_).first->second.requested =
      std::make_unique<auth::Grant>(auth::Grant{request->filter, request->share_group});
  ++pending_;
  services_.storage.add_command(terms_.session, messages::Subscribe{std::move(request)});
}

void Subscriptions::on_unsubscribe(std::string_view body) {
  const json::Object object = json::parse_object(body);
  const messages::Unsubscribe command{wire::read_subscription_id(object), object.boolean_or("drain", false),
                                      object.boolean_or("forget", false)};
  const auto found = entries_.find(command.subscription_id);
  if (found != entries_.end() && !std::exchange(found->second.unsubscribing, true)) {
    found->second.withdrawal = services_.router.withdraw(found->second.subscriber);
  }
  services_.storage.add_command(terms_.session, command);
}

void Subscriptions::on_ack(std::string_view body) {
  constexpr size_t kRangeBytes = sizeof(uint64_t) + sizeof(uint32_t);
  ByteReader reader(body);
  const auto id = reader.read<uint32_t>();
  if (reader.at_end() || reader.rest().size() % kRangeBytes != 0) throw Failure("the body is malformed");
  while (!reader.at_end()) {
    auto first = reader.read<uint64_t>();
    auto count = reader.read<uint32_t>();
    const uint64_t last = count == 0 ? first : first + std::min<uint64_t>(count - 1, UINT64_MAX - first);
    if (!check_delivery(id, last) || count == 0) continue;
    if (first == 0) {  // No delivery has this ID.
      ++first;
      --count;
    }
    services_.storage.add_ack(terms_.session, {id, count, first});
  }
}

void Subscriptions::on_nack(std::string_view body, uint8_t flags) {
  ByteReader reader(body);
  const auto id = reader.read<uint32_t>();
  const auto delivery_id = reader.read<uint64_t>();
  const uint32_t delay_ms = std::min(reader.read<uint32_t>(), wire::kMaxNackDelayMs);
  if (!reader.ok() || !reader.at_end()) throw Failure("the body is malformed");
  if (!check_delivery(id, delivery_id)) return;
  const bool attempted = (flags & wire::flag::kNotAttempted) == 0;
  services_.storage.add_command(terms_.session, messages::Nack{id, delay_ms, delivery_id, attempted});
}

void Subscriptions::on_wait(std::string_view body) {
  ByteReader reader(body);
  const messages::Wait wait{reader.read<uint32_t>(), reader.read<uint64_t>()};
  if (!reader.ok() || !reader.at_end()) throw Failure("the body is malformed");
  if (check_delivery(wait.subscription_id, wait.delivery_id))
    services_.storage.add_command(terms_.session, wait);
}

bool Subscriptions::check_delivery(uint32_t subscription_id, uint64_t delivery_id) const {
  if (subscription_id > highest_id_) throw Failure(concat("there is no subscription ", subscription_id));
  const auto found = entries_.find(subscription_id);
  if (found == entries_.end()) return false;
  if (delivery_id > found->second.last_delivery_id) {
    throw Failure(concat("subscription ", subscription_id, " has had no delivery ", delivery_id));
  }
  return delivery_id > 0;
}

void Subscriptions::on_subscribed(const messages::Subscribed& event) {
  outbox_.add_json(wire::FrameType::suback, suback_body(event));
  const auto found = entries_.find(event.subscription_id);
  if (found == entries_.end()) return;
  Entry& entry = found->second;
  const std::unique_ptr<auth::Grant> grant = std::move(entry.requested);
  --pending_;
  if (entry.unsubscribing) return;
  const ChangeNumber change = services_.router.add(entry.subscriber, grant->filter, grant->share_group);
  awaited_change_ = std::max(awaited_change_, change);
  if (congested_) services_.router.set_congested(entry.subscriber, true);
}

void Subscriptions::on_refused(uint32_t id, wire::Error error) {
  if (const auto found = entries_.find(id); found != entries_.end()) end(found);
  error.subscription_id = id;
  outbox_.add_error(error, wire::Severity::non_fatal);
}

void Subscriptions::on_unsubscribed(uint32_t id) {
  const auto found = entries_.find(id);
  // An entry that is still requested is younger than the UNSUBSCRIBE which this answers.
  if (found == entries_.end() || found->second.requested) return send_unsuback(id);
  if (found->second.unsubacks_due++ == 0) ++leaving_;
  if (services_.router.is_in_force(found->second.withdrawal)) end(found);
}

void Subscriptions::on_deliveries(const messages::Deliveries& range, const messages::EventBatch& batch) {
  if (const auto found = entries_.find(range.subscription_id); found != entries_.end()) {
    Entry& entry = found->second;
    for (const messages::Delivery& delivery : std::span(batch.deliveries).subspan(range.first, range.count)) {
      if (delivery.stamp.delivery_id != 0) {
        entry.last_delivery_id = delivery.stamp.delivery_id;
        entry.subscriber.deliver(delivery.stamp, delivery.content, delivery.has_headers);
      } else if (!entry.subscriber.offer(delivery.content, delivery.has_headers)) {
        ++services_.resources.counters.dropped;
      }
    }
  }
  outbox_.add_cost(range.cost_bytes);
}

void Subscriptions::advance() {
  Router& router = services_.router;
  if (awaited_change_ != 0 && router.is_in_force(awaited_change_)) awaited_change_ = 0;
  for (auto at = entries_.begin(); leaving_ > 0 && at != entries_.end();) {
    at = at->second.unsubacks_due > 0 && router.is_in_force(at->second.withdrawal) ? end(at) : std::next(at);
  }
  if (outbox_.is_congested(congested_) != congested_) {
    congested_ = !congested_;
    for (auto& [id, entry] : entries_) router.set_congested(entry.subscriber, congested_);
  }
  // Otherwise the socket is still to take something, which brings the session back here.
  if (drops_reported_ != outbox_.dropped() && !outbox_.is_lagging()) {
    drops_reported_ = outbox_.dropped();
    for (auto& [id, entry] : entries_) entry.subscriber.report_missed();
  }
}

void Subscriptions::end_all() {
  // This client may never read a GAP, so in a group it is left to a member on another connection.
  for (auto& [id, entry] : entries_) services_.router.withdraw(entry.subscriber);
  for (auto& [id, entry] : entries_) services_.router.remove(entry.subscriber);
  while (!entries_.empty()) end(entries_.begin());
  awaited_change_ = 0;
}

Subscriptions::Entries::iterator Subscriptions::end(Entries::iterator position) {
  auto& [id, entry] = *position;
  entry.subscriber.report_missed();
  services_.router.remove(entry.subscriber);
  if (entry.requested) --pending_;
  if (entry.unsubacks_due > 0) --leaving_;
  for (; entry.unsubacks_due > 0; --entry.unsubacks_due) send_unsuback(id);
  return entries_.erase(position);
}

void Subscriptions::send_unsuback(uint32_t id) {
  outbox_.add_json(wire::FrameType::unsuback, {{"subscriptionId", id}});
}

}  // namespace pssp::network
