#include "broker/network/pssp/subscriptions.h"

#include <algorithm>

#include "broker/network/pssp/answers.h"
#include "broker/network/pssp/protocol_violation.h"
#include "common/base/text.h"

namespace pssp::network {

Subscriptions::Subscriptions(const messages::Terms& terms, SessionParts& parts, SendQueue& queue)
    : terms_(terms),
      counters_(parts.counters),
      router_(parts.router),
      storage_(parts.storage),
      queue_(queue) {}

void Subscriptions::on_subscribe(std::string_view body) {
  const json::Object object = json::parse_object(body);
  const uint32_t id = wire::read_subscription_id(object);
  if (id <= highest_id_) throw ProtocolViolation(concat("subscriptionId must be higher than ", highest_id_));
  highest_id_ = id;
  wire::OrError<wire::Subscribe> parsed = wire::parse_subscribe(object);
  if (const auto* refusal = std::get_if<wire::Error>(&parsed)) return send_refusal(id, *refusal);
  auto request = std::make_unique<wire::Subscribe>(std::get<wire::Subscribe>(std::move(parsed)));
  const wire::OrError<std::string> group = terms_.principal->authorize(*request);
  if (const auto* refusal = std::get_if<wire::Error>(&group)) return send_refusal(id, *refusal);
  request->share_group = std::get<std::string>(group);
  entries_.try_emplace(id, id, queue_, owing_gaps_).first->second.requested =
      std::make_unique<Interest>(Interest{request->filter, request->share_group});
  ++pending_;
  storage_.add_command(terms_.session, messages::Subscribe{std::move(request)});
}

void Subscriptions::on_unsubscribe(std::string_view body) {
  const json::Object object = json::parse_object(body);
  const messages::Unsubscribe command{wire::read_subscription_id(object), object.boolean_or("drain", false),
                                      object.boolean_or("forget", false)};
  const auto found = entries_.find(command.subscription_id);
  if (found != entries_.end() && !found->second.withdrawal) {
    found->second.withdrawal = router_.withdraw(found->second.subscription);
  }
  storage_.add_command(terms_.session, command);
}

void Subscriptions::on_ack(std::string_view body) {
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
    storage_.add_ack(terms_.session, {id, count, first});
  }
}

void Subscriptions::on_nack(std::string_view body, uint8_t flags) {
  ByteReader reader(body);
  const auto id = reader.read<uint32_t>();
  const auto delivery_id = reader.read<uint64_t>();
  const uint32_t delay_ms = std::min(reader.read<uint32_t>(), wire::kMaxNackDelayMs);
  if (!reader.ok() || !reader.at_end()) throw ProtocolViolation("the body is malformed");
  if (!check_delivery(id, delivery_id)) return;
  const bool attempted = (flags & wire::flag::kNotAttempted) == 0;
  storage_.add_command(terms_.session, messages::Nack{id, delay_ms, delivery_id, attempted});
}

void Subscriptions::on_wait(std::string_view body) {
  ByteReader reader(body);
  const messages::Wait wait{reader.read<uint32_t>(), reader.read<uint64_t>()};
  if (!reader.ok() || !reader.at_end()) throw ProtocolViolation("the body is malformed");
  if (check_delivery(wait.subscription_id, wait.delivery_id)) storage_.add_command(terms_.session, wait);
}

bool Subscriptions::check_delivery(uint32_t subscription_id, uint64_t delivery_id) const {
  if (subscription_id > highest_id_)
    throw ProtocolViolation(concat("there is no subscription ", subscription_id));
  const auto found = entries_.find(subscription_id);
  if (found == entries_.end()) return false;
  if (delivery_id > found->second.last_delivery_id) {
    throw ProtocolViolation(concat("subscription ", subscription_id, " has had no delivery ", delivery_id));
  }
  return delivery_id > 0;
}

void Subscriptions::on_subscribed(const messages::Subscribed& event) {
  const auto found = entries_.find(event.subscription_id);
  const bool is_revoked = found != entries_.end() && found->second.is_revoked;
  if (!is_revoked) queue_.add_json(wire::FrameType::suback, suback_body(event));
  if (found == entries_.end() || is_revoked) return;
  Entry& entry = found->second;
  const std::unique_ptr<Interest> interest = std::move(entry.requested);
  --pending_;
  if (entry.withdrawal) return;
  const ChangeNumber change = router_.add(entry.subscription, *interest);
  held_for_ = std::max(held_for_.value_or(change), change);
  if (congested_) router_.set_congested(entry.subscription, true);
}

void Subscriptions::on_refused(uint32_t id, wire::Error error) {
  if (const auto found = entries_.find(id); found != entries_.end()) {
    if (found->second.is_revoked) return;
    end(found);
  }
  send_refusal(id, std::move(error));
}

void Subscriptions::on_unsubscribed(uint32_t id) {
  const auto found = entries_.find(id);
  if (found != entries_.end() && found->second.is_revoked) return end(found);
  // An entry that is still requested is younger than the UNSUBSCRIBE which this answers.
  if (found == entries_.end() || found->second.requested) return send_unsuback(id);
  Entry& entry = found->second;
  ++entry.unsubacks_due;
  const ChangeNumber withdrawal = entry.withdrawal.value_or(0);
  if (router_.is_in_force(withdrawal)) return end(found);
  leaving_.emplace(withdrawal, id);
}

void Subscriptions::on_deliveries(const messages::Deliveries& range, const messages::EventBatch& batch) {
  const auto found = entries_.find(range.subscription_id);
  if (found != entries_.end() && !found->second.is_revoked) {
    Entry& entry = found->second;
    for (const messages::Delivery& delivery : std::span(batch.deliveries).subspan(range.first, range.count)) {
      const SharedContent content{delivery.content, delivery.has_headers, batch.owners[delivery.owner]};
      if (delivery.stamp.delivery_id != 0) {
        entry.last_delivery_id = delivery.stamp.delivery_id;
        entry.subscription.deliver(delivery.stamp, content);
      } else if (!entry.subscription.offer(content)) {
        ++counters_.dropped;
      }
    }
  }
  queue_.add_cost(range.cost_bytes);
}

void Subscriptions::advance() {
  if (held_for_ && router_.is_in_force(*held_for_)) held_for_.reset();
  while (!leaving_.empty() && router_.is_in_force(leaving_.begin()->first))
    end(entries_.find(leaving_.begin()->second));
  if (queue_.is_congested(congested_) != congested_) {
    congested_ = !congested_;
    for (auto& [id, entry] : entries_) router_.set_congested(entry.subscription, congested_);
  }
  // What is left over is reported when the socket has taken more, which brings the session back here.
  while (!owing_gaps_.empty() && !queue_.is_lagging() && !queue_.has_too_many_replies()) {
    owing_gaps_.front().report_missed();
  }
}

std::optional<ChangeNumber> Subscriptions::awaited_change() const {
  if (leaving_.empty()) return held_for_;
  const ChangeNumber withdrawal = leaving_.begin()->first;
  return std::min(held_for_.value_or(withdrawal), withdrawal);
}

void Subscriptions::end_all() {
  // This client may never read a GAP, so in a group it is left to a member on another connection.
  for (auto& [id, entry] : entries_) router_.withdraw(entry.subscription);
  for (auto& [id, entry] : entries_) router_.remove(entry.subscription);
  while (!entries_.empty()) end(entries_.begin());
  held_for_.reset();
}

void Subscriptions::end_revoked() {
  for (auto& [id, entry] : entries_) {
    if (entry.withdrawal) continue;
    const Interest interest = entry.requested ? *entry.requested : router_.interest_of(entry.subscription);
    std::optional<wire::Error> refusal = interest.check_allowed(*terms_.principal);
    if (!refusal) continue;
    router_.remove(entry.subscription);
    entry.subscription.report_missed();
    entry.withdrawal = 0;
    entry.is_revoked = true;
    send_refusal(id, std::move(*refusal));
    storage_.add_command(terms_.session, messages::Unsubscribe{id, false, false});
  }
}

void Subscriptions::end(Entries::iterator position) {
  auto& [id, entry] = *position;
  entry.subscription.report_missed();
  router_.remove(entry.subscription);
  if (entry.requested) --pending_;
  leaving_.erase({entry.withdrawal.value_or(0), id});
  for (; entry.unsubacks_due > 0; --entry.unsubacks_due) send_unsuback(id);
  entries_.erase(position);
}

void Subscriptions::send_refusal(uint32_t id, wire::Error error) {
  error.subscription_id = id;
  queue_.add_error(error, wire::Severity::non_fatal);
}

void Subscriptions::send_unsuback(uint32_t id) {
  queue_.add_json(wire::FrameType::unsuback, {{"subscriptionId", id}});
}

}  // namespace pssp::network
