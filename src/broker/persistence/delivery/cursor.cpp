#include "broker/persistence/delivery/cursor.h"

#include <algorithm>

#include "broker/persistence/delivery/scheduler.h"

namespace pssp::delivery {
namespace {

using Blame = Backlog::Blame;

// Which member last had a topic is forgotten past this many topics, which costs locality and never order.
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
      feed_(store, id_, key_.filter, std::move(saved.progress.forfeited)),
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
  saved.progress.forfeited = feed_.forfeited();
  return saved;
}

void Cursor::set_policy(config::Group policy) {
  if (!group_) group_ = std::make_unique<Group>();
  const bool by_topic = policy.dispatch == config::Dispatch::by_topic;
  const bool has_owners = by_topic && policy.max_inflight_per_topic > 1;
  backlog_.set_policy(by_topic, policy.max_attempts, has_owners ? policy.max_inflight_per_topic : 1);
  if (!has_owners) {
    group_->owners.reset();
  } else {
    if (!group_->owners) group_->owners.emplace(backlog_, rotation_);
    group_->owners->set_ack_timeout(policy.ack_timeout);
  }
  group_->policy = std::move(policy);
}

Subscription* Cursor::find_member(int64_t principal, std::string_view worker_id) const {
  // A broadcast cursor belongs to one principal and worker.
  if (!group_) return members_.empty() ? nullptr : members_.front();
  const auto found = group_->by_worker.find(std::pair(principal, worker_id));
  return found == group_->by_worker.end() ? nullptr : found->second;
}

void Cursor::join(Subscription& member) {
  member.member_index = members_.size();
  member.member_number = ++last_member_number_;
  members_.push_back(&member);
  if (!group_) return;
  group_->by_worker[{member.session.principal->id, member.worker_id}] = &member;
  group_->by_number[member.member_number] = &member;
}

void Cursor::update(Subscription& member, Instant now) {
  rotation_.update(member);
  if (TopicOwners* topics = owners()) topics->update(member, now);
}

void Cursor::leave(Subscription& member, bool lost, Instant now) {
  const size_t deliveries_out = member.outstanding().size();
  for (size_t i = 0; i < deliveries_out; ++i) {
    take_back(member.remove_first(0, UINT64_MAX, now).value(),
              lost ? blame_for_silence(deliveries_out, i == 0) : Blame::none, now);
  }
  untold_gap_.add(member.unconfirmed_gap());
  if (TopicOwners* topics = owners()) topics->remove(member, now);
  if (group_) {
    group_->by_worker.erase({member.session.principal->id, member.worker_id});
    group_->by_number.erase(member.member_number);
  }
  members_.back()->member_index = member.member_index;
  members_[member.member_index] = members_.back();
  members_.pop_back();
}

// A member that dies or hangs does not say which of its deliveries was the cause. Where attempts are limited,
// a wrong guess would cost a good message its place, so none is charged and each is tried alone instead.
Blame Cursor::blame_for_silence(size_t deliveries_out, bool is_oldest) const {
  if (deliveries_out == 1) return Blame::failed_alone;
  if (group_ && group_->policy.max_attempts != 0) return Blame::suspected;
  return is_oldest ? Blame::guessed : Blame::none;
}

void Cursor::take_back(const Subscription::Outstanding& delivery, Blame blame, Instant now,
                       std::optional<Instant> delayed_until) {
  backlog_.take_back(delivery.offset, blame, delayed_until);
  if (TopicOwners* topics = owners()) topics->note_answer(delivery.topic, now);
}

uint64_t Cursor::acknowledge(Subscription& member, const messages::Ack& ack, Instant now) {
  const uint64_t end = ack.first_delivery_id + ack.count;
  const uint64_t oldest = member.outstanding().empty() ? 0 : member.outstanding().begin()->first;
  TopicOwners* topics = owners();
  uint64_t settled = 0;
  bool counted = false;
  while (const auto delivery = member.remove_first(ack.first_delivery_id, end, now)) {
    settled += static_cast<uint64_t>(backlog_.settle(delivery->offset));
    if (topics != nullptr) topics->note_answer(delivery->topic, now);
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
  update(member, now);
  return settled;
}

void Cursor::refuse(Subscription& member, const messages::Nack& nack, Instant now) {
  const auto delivery = member.remove_first(nack.delivery_id, nack.delivery_id + 1, now);
  if (!delivery) return;
  const std::chrono::milliseconds delay(std::min(nack.delay_ms, wire::kMaxNackDelayMs));
  take_back(*delivery, nack.attempted ? Blame::refused : Blame::none, now,
            nack.delay_ms == 0 ? std::nullopt : std::optional(now + delay));
  update(member, now);
}

size_t Cursor::time_out(Subscription& member, Instant now) {
  const size_t deliveries_out = member.outstanding().size();
  const auto [oldest_id, oldest] = *member.outstanding().begin();
  const bool is_hung = !member.has_acknowledged_lately();
  member.is_on_probation = is_hung;

  // A member that is still working loses only the overdue delivery, and with it the rest of an owned topic,
  // which has to come back in order.
  std::vector<uint64_t> lost_ids;
  for (const auto& [id, delivery] : member.outstanding()) {
    if (is_hung || id == oldest_id || (owners() != nullptr && delivery.topic == oldest.topic)) {
      lost_ids.push_back(id);
    }
  }
  for (const uint64_t id : lost_ids) {
    const Subscription::Outstanding delivery = member.remove_first(id, id + 1, now).value();
    member.remember_late(id, delivery.offset);
    const bool may_be_cause = is_hung || id == oldest_id;
    take_back(delivery, may_be_cause ? blame_for_silence(deliveries_out, id == oldest_id) : Blame::none, now);
  }
  if (TopicOwners* topics = owners()) topics->disown(oldest.topic);
  update(member, now);
  return lost_ids.size();
}

Instant Cursor::next_deadline() const {
  return std::min(backlog_.next_wake(), owners() != nullptr ? owners()->next_deadline() : kNever);
}

void Cursor::end_delays(Instant now, Budget& budget) {
  backlog_.wake(now, budget);
  if (TopicOwners* topics = owners()) topics->call_off_stalled_handovers(now);
}

bool Cursor::dispatch(const Sending& sending, Budget& budget) {
  TopicOwners* topics = owners();
  bool changed = false;
  tell_gap(sending);
  while (!budget.is_spent()) {
    Subscription* idle_member = find_member_for_suspect(sending);
    if (idle_member == nullptr && !rotation_.has_room(sending.gates)) break;
    const bool has_released = topics != nullptr && topics->release_one(sending.gates, sending.now);
    const Backlog::Entry* entry = idle_member != nullptr ? backlog_.peek_suspect() : backlog_.peek(budget);
    if (entry == nullptr && !has_released) break;
    budget.spend(store::cost::kDelivery);
    if (entry == nullptr) continue;
    const Posting posting = entry->posting;
    if (posting.has_expired(sending.unix_ms)) {
      ++sending.stats.expired;
      backlog_.discard_next();
    } else if (const auto found = feed_.row_of(posting.offset, backlog_.upcoming(), budget);
               !found.is_damaged) {
      if (found.row == nullptr) break;  // It is being read, and the cursor is woken when it is there.
      const store::RowPtr& row = *found.row;
      const store::Record record = row->record(posting.offset);
      const size_t payload_bytes = payload_bytes_of(record);
      Subscription* member = idle_member != nullptr ? isolate(*idle_member, posting.topic, sending.now)
                                                    : choose_member(*entry, payload_bytes, sending);
      if (member == nullptr && backlog_.is_held(posting.topic)) continue;
      if (member == nullptr) break;
      tell_gap(sending);
      // A QoS 1 delivery shares its row, and credit bounds how many wait. At QoS 0 the core has to encrypt or
      // drop each at once, and nothing but the budget keeps this thread from outrunning it.
      if (is_live()) budget.spend(0, posting.bytes);
      send(sending, *member, *entry, row, record, payload_bytes);
    } else {
      ++sending.stats.lost_to_damage;
      report_loss({1, posting.offset, true});
      backlog_.discard_next();
    }
    changed = true;
  }
  tell_gap(sending);
  return changed;
}

void Cursor::send(const Sending& sending, Subscription& member, const Backlog::Entry& entry,
                  const store::RowPtr& row, const store::Record& record, size_t payload_bytes) {
  messages::Delivery delivery{.content = record.content, .has_headers = record.has_headers};
  if (is_live()) {
    backlog_.discard_next();
  } else {
    delivery.stamp = {
        member.add({record.offset, record.topic, static_cast<uint32_t>(payload_bytes)}, sending.now),
        record.offset,
        record.sequence,
        record.stored_unix_us,
        static_cast<uint16_t>(std::min(entry.failed_attempts + 1, UINT16_MAX)),
        entry.was_sent};
    ++sending.stats.delivered;
    sending.stats.redelivered += static_cast<uint64_t>(entry.was_sent);
    backlog_.send_next();
    if (member.outstanding().size() == 1) {
      rotation_.update(member);
      sending.scheduler.watch(member);
    }
  }
  member.session.unsent_bytes += sending.outbox.deliver(member.session.recipient, member.id, delivery, row,
                                                        sending.gates.least_delivery_cost());
}

// Null unless a suspect waits and some member can try it alone.
Subscription* Cursor::find_member_for_suspect(const Sending& sending) {
  if (backlog_.has_suspect()) return rotation_.find_idle(sending.gates);
  if (Subscription* freed = rotation_.stop_making_way()) update(*freed, sending.now);
  return nullptr;
}

Subscription* Cursor::isolate(Subscription& idle_member, TopicId topic, Instant now) {
  idle_member.isolation = Subscription::Isolation::holding_suspect;
  if (TopicOwners* topics = owners()) topics->assign(topic, idle_member, now);
  return &idle_member;
}

Subscription* Cursor::choose_member(const Backlog::Entry& entry, size_t payload_bytes,
                                    const Sending& sending) {
  if (!group_ || group_->policy.dispatch != config::Dispatch::by_topic) {
    return rotation_.take_next(payload_bytes, sending.gates);
  }
  if (group_->owners) return group_->owners->choose(entry, payload_bytes, sending.gates, sending.now);

  if (group_->last_member.size() >= kMaxPreferences) group_->last_member.clear();
  uint64_t& last_number = group_->last_member[entry.posting.topic];
  if (const auto found = group_->by_number.find(last_number); found != group_->by_number.end()) {
    Subscription& last = *found->second;
    if (!last.is_on_probation && last.has_room(payload_bytes) && sending.gates.admit(last)) return &last;
  }
  Subscription* member = rotation_.take_next(payload_bytes, sending.gates);
  if (member != nullptr) last_number = member->member_number;
  return member;
}

void Cursor::tell_gap(const Sending& sending) {
  if (untold_gap_.messages == 0) return;
  const auto listener = std::find_if(members_.begin(), members_.end(), [&](Subscription* member) {
    return member->phase == Subscription::Phase::receiving && sending.gates.admit(*member);
  });
  if (listener == members_.end()) return;
  Subscription& member = **listener;
  const store::Gap gap = std::exchange(untold_gap_, {});
  using Reason = messages::Gap::Reason;
  sending.outbox.send(member.session.recipient,
                      messages::Gap{member.id, gap.is_damage ? Reason::damaged : Reason::retention,
                                    gap.messages, gap.through});
  if (!is_live()) member.note_gap(gap);
}

void Cursor::forfeit(OffsetRange range, Amount owed, const store::Gap& gap, Budget& budget) {
  // If the cursor is owed nothing older, its frontier simply moves past the range.
  const Offset first = feed_.forfeit(range, backlog_.floor(), budget);
  backlog_.forget(first, range.end, owed);
  feed_.forget_forfeits_before(backlog_.floor());
  report_loss(gap);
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
