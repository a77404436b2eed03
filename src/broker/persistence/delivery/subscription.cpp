#include "broker/persistence/delivery/subscription.h"

#include <algorithm>

#include "broker/persistence/delivery/cursor.h"

namespace pssp::delivery {
namespace {

constexpr uint32_t kBroadcastWindow = 256;
constexpr uint32_t kGroupWindow = 16;
constexpr size_t kMaxUnconfirmedGaps = 64;

}  // namespace

Subscription::Subscription(Session& session, Cursor& cursor, const wire::Subscribe& request)
    : session(session),
      cursor(cursor),
      not_before_unix_ms(session.principal->not_before_unix_ms(request.filter, request.share_group)),
      id(request.subscription_id),
      max_inflight_bytes_(request.max_inflight_bytes),
      max_inflight_(request.max_inflight.value_or(cursor.is_group() ? kGroupWindow : kBroadcastWindow)) {
  if (cursor.is_group())
    in_group_ = std::make_unique<InGroup>(*this, request.worker_id, cursor.take_member_number());
}

// A broadcast cursor is named after its worker.
const std::string& Subscription::worker_id() const {
  return in_group_ ? in_group_->worker_id : cursor.key().name;
}

uint64_t Subscription::add(Outstanding delivery, Instant now) {
  if (outstanding_.empty()) restart_timer(now);
  outstanding_.put(++last_delivery_id_, delivery);
  outstanding_bytes_ += delivery.payload_bytes;
  return last_delivery_id_;
}

std::optional<Subscription::Outstanding> Subscription::remove_first(uint64_t first, uint64_t end,
                                                                    Instant now) {
  if (outstanding_.empty()) return std::nullopt;
  const bool is_oldest = outstanding_.begin()->first >= first;
  const auto found = is_oldest ? outstanding_.begin() : outstanding_.lower_bound(first);
  if (found == outstanding_.end() || found->first >= end) return std::nullopt;
  const Outstanding delivery = found->second;
  outstanding_.erase(found);
  outstanding_bytes_ -= delivery.payload_bytes;
  if (is_oldest) restart_timer(now);
  return delivery;
}

void Subscription::remember_late(uint64_t delivery_id, store::Offset offset) {
  auto& late = in_group_->late;
  late.emplace(delivery_id, offset);
  if (late.size() > max_inflight_) late.erase(late.begin());
}

std::optional<store::Offset> Subscription::remove_first_late(uint64_t first, uint64_t end) {
  if (!in_group_) return std::nullopt;
  auto& late = in_group_->late;
  const auto found = late.lower_bound(first);
  if (found == late.end() || found->first >= end) return std::nullopt;
  return late.extract(found).mapped();
}

void Subscription::forget_offsets() {
  for (auto& [delivery_id, delivery] : outstanding_) delivery.offset = 0;
  if (!in_group_) return;
  for (auto& [delivery_id, offset] : in_group_->late) offset = 0;
}

void Subscription::restart_timer(Instant now) {
  oldest_since_ = timer_started_ = now;
  has_acknowledged_lately_ = false;
}

Instant Subscription::deadline(const config::Group& policy) const {
  if (outstanding_.empty() || session.paused_since) return kNever;
  return std::min(timer_started_ + policy.ack_timeout,
                  oldest_since_ + std::max(policy.max_processing, policy.ack_timeout));
}

void Subscription::extend(uint64_t delivery_id, Instant now) {
  if (!outstanding_.empty() && outstanding_.begin()->first == delivery_id) timer_started_ = now;
}

void Subscription::resume(Instant paused_since, Instant now) {
  oldest_since_ += now - std::max(paused_since, oldest_since_);
  timer_started_ += now - std::max(paused_since, timer_started_);
}

void Subscription::note_gap(const store::Gap& gap) {
  if (gaps_.empty() || (gaps_.back().first != last_delivery_id_ && gaps_.size() < kMaxUnconfirmedGaps)) {
    gaps_.emplace_back();
  }
  gaps_.back().first = last_delivery_id_;
  gaps_.back().second.add(gap);
}

void Subscription::confirm_gaps(uint64_t acknowledged_delivery_id) {
  std::erase_if(gaps_, [=](const auto& gap) { return gap.first < acknowledged_delivery_id; });
}

store::Gap Subscription::unconfirmed_gap() const {
  store::Gap total;
  for (const auto& [delivery_id, gap] : gaps_) total.add(gap);
  return total;
}

}  // namespace pssp::delivery
