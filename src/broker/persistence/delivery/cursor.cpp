#include "broker/persistence/delivery/cursor.h"

#include <algorithm>

namespace pssp::delivery {
namespace {

// Preferences are forgotten past this, which costs locality and never order.
constexpr size_t kMaxPreferences = 4 * Backlog::kMaxUnsettled;

size_t payload_bytes_of(const store::Record& record) {
  return wire::parse_content(record.content, record.has_headers).value().payload.size();
}

}  // namespace

Cursor::Cursor(store::Store& store, store::SavedCursor saved, Kind kind)
    : idle_since_unix_ms(saved.idle_since_unix_ms),
      id_(saved.id),
      key_(std::move(saved.key)),
      kind_(kind),
      feed_(store, id_, key_.filter, saved.progress.carried_bytes),
      backlog_(feed_, saved.progress),
      untold_gap_(saved.progress.gap) {}

size_t Cursor::inflight() const {
  size_t count = 0;
  for (const Subscription* member : members_) count += member->outstanding().size();
  return count;
}

store::Gap Cursor::gap() const {
  store::Gap gap = untold_gap_;
  for (const Subscription* member : members_) gap.add(member->unconfirmed_gap());
  return gap;
}

store::SavedCursor Cursor::snapshot() const {
  store::SavedCursor saved{id_, key_, idle_since_unix_ms, backlog_.progress()};
  saved.progress.gap = gap();
  saved.progress.carried_bytes = feed_.carried_bytes();
  return saved;
}

void Cursor::set_policy(config::Group policy) {
  backlog_.set_policy(policy.dispatch == config::Dispatch::by_topic, policy.max_attempts);
  policy_ = std::make_unique<config::Group>(std::move(policy));
}

void Cursor::leave(Subscription& member, bool lost, Instant now) {
  while (const std::optional<Offset> offset = member.remove_first(0, UINT64_MAX, now)) {
    backlog_.take_back(*offset, std::exchange(lost, false), std::nullopt);
  }
  untold_gap_.add(member.unconfirmed_gap());
  absl::erase_if(last_member_, [&](const auto& entry) { return entry.second == &member; });
  const auto place = std::find(members_.begin(), members_.end(), &member);
  if (static_cast<size_t>(place - members_.begin()) < turn_) --turn_;
  members_.erase(place);
  if (members_.empty()) backlog_.stop_following();
}

uint64_t Cursor::acknowledge(Subscription& member, const messages::Ack& ack, Instant now) {
  const uint64_t end = ack.first_delivery_id + ack.count;
  const uint64_t oldest = member.outstanding().empty() ? 0 : member.outstanding().begin()->first;
  uint64_t settled = 0;
  bool counted = false;
  while (const std::optional<Offset> offset = member.remove_first(ack.first_delivery_id, end, now)) {
    settled += static_cast<uint64_t>(backlog_.settle(*offset));
    counted = true;
  }
  while (const std::optional<Offset> offset = member.remove_first_late(ack.first_delivery_id, end)) {
    settled += static_cast<uint64_t>(backlog_.write_off(*offset));
    counted = true;
  }
  if (!counted) return 0;
  member.is_on_probation = false;
  member.confirm_gaps(end - 1);
  // Acknowledging the oldest starts a new timer, within which nothing has been acknowledged yet.
  if (oldest < ack.first_delivery_id || oldest >= end) member.note_acknowledgement();
  return settled;
}

void Cursor::refuse(Subscription& member, const messages::Nack& nack, Instant now) {
  const std::optional<Offset> offset = member.remove_first(nack.delivery_id, nack.delivery_id + 1, now);
  if (!offset) return;
  const std::chrono::milliseconds delay(std::min(nack.delay_ms, wire::kMaxNackDelayMs));
  backlog_.take_back(*offset, nack.attempted, nack.delay_ms == 0 ? std::nullopt : std::optional(now + delay));
}

Instant Cursor::next_deadline() const {
  Instant deadline = backlog_.next_wake();
  if (!is_group()) return deadline;
  for (const Subscription* member : members_) deadline = std::min(deadline, member->deadline(*policy_));
  return deadline;
}

void Cursor::expire(Instant now) {
  backlog_.wake(now);
  if (!is_group()) return;
  for (Subscription* member : members_) {
    if (member->deadline(*policy_) <= now) time_out(*member, now);
  }
}

void Cursor::time_out(Subscription& member, Instant now) {
  const bool is_hung = !member.has_acknowledged_lately();
  member.is_on_probation = is_hung;
  for (bool is_oldest = true; !member.outstanding().empty() && (is_oldest || is_hung); is_oldest = false) {
    const uint64_t delivery_id = member.outstanding().begin()->first;
    const Offset offset = member.remove_first(delivery_id, delivery_id + 1, now).value();
    member.remember_late(delivery_id, offset);
    backlog_.take_back(offset, is_oldest, std::nullopt);
  }
}

bool Cursor::dispatch(const Turn& turn, Budget& budget) {
  bool changed = false;
  tell_gap(turn);
  while (!budget.is_spent() && has_room(0)) {
    const Backlog::Entry* entry = backlog_.peek(budget);
    if (entry == nullptr) break;
    budget.spend(1);
    const Posting posting = entry->posting;
    if (posting.has_expired(turn.now.unix_ms())) {
      ++turn.stats.expired;
      backlog_.discard_next();
    } else if (const store::RowPtr& row = feed_.row_of(posting.offset, budget)) {
      const store::Record record = row->record(posting.offset);
      const size_t payload_bytes = payload_bytes_of(record);
      Subscription* member = choose_member(posting.topic, payload_bytes);
      if (member == nullptr) break;
      tell_gap(turn);
      send(turn, *member, *entry, row, record, payload_bytes);
    } else {
      ++turn.stats.lost_to_damage;
      report_loss({1, posting.offset, true});
      backlog_.discard_next();
    }
    changed = true;
  }
  tell_gap(turn);
  return changed;
}

void Cursor::send(const Turn& turn, Subscription& member, const Backlog::Entry& entry,
                  const store::RowPtr& row, const store::Record& record, size_t payload_bytes) {
  messages::Delivery delivery{.content = record.content, .has_headers = record.has_headers};
  if (is_live()) {
    backlog_.discard_next();
  } else {
    delivery.stamp = {member.add({record.offset, static_cast<uint32_t>(payload_bytes)}, turn.now.steady),
                      record.offset,
                      record.sequence,
                      record.stored_unix_us,
                      static_cast<uint16_t>(std::min(entry.failed_attempts + 1, UINT16_MAX)),
                      entry.was_sent};
    ++turn.stats.delivered;
    turn.stats.redelivered += static_cast<uint64_t>(entry.was_sent);
    backlog_.send_next();
  }
  member.subscriber.unsent_bytes +=
      turn.outbox.deliver(member.subscriber.recipient, member.id, delivery, row);
}

// A live cursor has no window and takes no credit: the core drops what a slow subscriber cannot take.
bool Cursor::has_room(size_t payload_bytes) const {
  if (is_live()) return !members_.empty() && members_.front()->phase == Subscription::Phase::receiving;
  // Starting at the turn finds room at once while the group keeps up.
  for (size_t i = 0; i < members_.size(); ++i) {
    const size_t place = turn_ + i;
    if (members_[place < members_.size() ? place : place - members_.size()]->has_room(payload_bytes))
      return true;
  }
  return false;
}

Subscription* Cursor::choose_member(TopicId topic, size_t payload_bytes) {
  if (!is_group()) return has_room(payload_bytes) ? members_.front() : nullptr;
  const bool by_topic = policy_->dispatch == config::Dispatch::by_topic;
  if (by_topic) {
    const auto last = last_member_.find(topic);
    if (last != last_member_.end() && !last->second->is_on_probation &&
        last->second->has_room(payload_bytes)) {
      return last->second;
    }
  }
  Subscription* member = next_in_turn(payload_bytes, false);
  if (member == nullptr) member = next_in_turn(payload_bytes, true);
  if (by_topic && member != nullptr) {
    if (last_member_.size() >= kMaxPreferences) last_member_.clear();
    last_member_[topic] = member;
  }
  return member;
}

Subscription* Cursor::next_in_turn(size_t payload_bytes, bool on_probation) {
  size_t place = turn_;
  for (size_t tried = 0; tried < members_.size(); ++tried, ++place) {
    if (place >= members_.size()) place = 0;
    Subscription* member = members_[place];
    if (member->is_on_probation != on_probation || !member->has_room(payload_bytes)) continue;
    turn_ = place + 1;
    return member;
  }
  return nullptr;
}

void Cursor::tell_gap(const Turn& turn) {
  if (untold_gap_.messages == 0) return;
  const auto listener = std::find_if(members_.begin(), members_.end(), [this](const Subscription* member) {
    return member->phase == Subscription::Phase::receiving && (is_live() || member->subscriber.has_credit());
  });
  if (listener == members_.end()) return;
  Subscription& member = **listener;
  const store::Gap gap = std::exchange(untold_gap_, {});
  using Reason = messages::Gap::Reason;
  turn.outbox.send(member.subscriber.recipient,
                   messages::Gap{member.id, gap.is_damage ? Reason::damaged : Reason::retention, gap.messages,
                                 gap.through});
  if (!is_live()) member.note_gap(gap);
}

void Cursor::move_to(Offset offset) {
  backlog_.restart_at(offset);
  untold_gap_ = {};
  for (Subscription* member : members_) {
    member->forget_offsets();
    member->forget_gaps();
  }
}

}  // namespace pssp::delivery
