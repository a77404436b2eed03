#include "broker/persistence/delivery/cursor.h"

#include <algorithm>

#include "broker/persistence/delivery/scheduler.h"
#include "common/base/log.h"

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
      feed_(store, id_, key_.filter, std::move(saved.progress.forfeited), saved.progress.placed_unix_ms),
      backlog_(feed_, saved.progress),
      untold_gap_(saved.progress.gap),
      kind_(kind) {}

size_t Cursor::inflight() const {
  size_t count = 0;
  for (const Subscription* member : members_) count += member->outstanding().size();
  return count;
}

store::SavedCursor Cursor::snapshot() const {
  store::SavedCursor saved{id_, key_, idle_since_unix_ms, backlog_.progress()};
  saved.progress.gap = gap();
  saved.progress.forfeited = feed_.forfeited();
  saved.progress.placed_unix_ms = feed_.placed_unix_ms();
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

void Cursor::set_not_before(uint64_t unix_ms) {
  not_before_unix_ms_ = unix_ms;
  may_owe_early_messages_ = unix_ms != 0;
  if (group_) group_->may_have_latecomers = true;
  pass_early_messages();
}

// Stored times never fall, so the early messages are those before one offset. Until the log has reached that
// time, each new message is early too. Returns whether the cursor was owed any part of that stretch.
bool Cursor::pass_early_messages() {
  if (!may_owe_early_messages_) return false;
  const Offset start = feed_.find_time(not_before_unix_ms_);
  may_owe_early_messages_ = start == feed_.end();
  if (backlog_.floor() >= start) return false;
  backlog_.forget({0, start}, 0, std::nullopt);
  return true;
}

void Cursor::review_latecomers(Instant now, Budget& budget) {
  if (!group_ || !group_->may_have_latecomers) return;
  group_->may_have_latecomers = false;
  std::optional<Offset> floor;
  size_t barred = 0;  // The members that may not have the oldest message that is owed.
  for (Subscription* member : members_) {
    bool must_wait = false;
    if (member->not_before_unix_ms > not_before_unix_ms_) {
      if (!floor) {
        backlog_.peek(budget);  // It takes the frontier past what does not match.
        floor = backlog_.floor();
      }
      const Offset start = feed_.find_time(member->not_before_unix_ms);
      must_wait = start == feed_.end() || *floor < start;
      barred += static_cast<size_t>(*floor < start);
      budget.spend(store::cost::kCursorVisit);
    }
    group_->may_have_latecomers |= must_wait;
    if (must_wait == member->is_latecomer) continue;
    member->is_latecomer = must_wait;
    update(*member, now);
  }
  // A search that was cut short may have left the floor too low.
  const bool is_halted = barred == members_.size() && (group_->is_halted || !budget.is_spent());
  if (is_halted && !group_->is_halted) {
    log::warning("a group waits for a member whose grant's notBefore allows its oldest message",
                 {{"shareGroup", key_.name}, {"filter", key_.filter}});
  }
  group_->is_halted = is_halted;
}

Subscription* Cursor::find_member(int64_t principal, std::string_view worker_id) const {
  // A broadcast cursor belongs to one principal and worker.
  if (!group_) return members_.empty() ? nullptr : members_.front();
  const auto found = group_->by_worker.find(std::pair(principal, worker_id));
  return found == group_->by_worker.end() ? nullptr : found->second;
}

void Cursor::join(Subscription& member) {
  member.member_index = static_cast<uint32_t>(members_.size());
  members_.push_back(&member);
  if (!group_) return set_not_before(member.not_before_unix_ms);
  group_->may_have_latecomers |= member.not_before_unix_ms != 0;
  group_->by_worker[{member.session.principal->id, member.worker_id()}] = &member;
  group_->by_number[member.member_number()] = &member;
}

void Cursor::update(Subscription& member, Instant now) {
  rotation_.update(member);
  if (TopicOwners* topics = owners()) topics->update(member, now);
}

void Cursor::leave(Subscription& member, std::optional<FailureReason> failure, Instant now) {
  const size_t deliveries_out = member.outstanding().size();
  for (size_t i = 0; i < deliveries_out; ++i) {
    take_back(member.remove_first(0, UINT64_MAX, now).value(),
              failure ? blame_for_silence(deliveries_out, i == 0) : Blame::none,
              {failure.value_or(FailureReason::unknown)}, now);
  }
  untold_gap_.add(member.unconfirmed_gap());
  if (TopicOwners* topics = owners()) topics->remove(member, now);
  if (group_) {
    group_->by_worker.erase({member.session.principal->id, member.worker_id()});
    group_->by_number.erase(member.member_number());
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

void Cursor::take_back(const Subscription::Outstanding& delivery, Blame blame, LastFailure failure,
                       Instant now, std::optional<Instant> delayed_until) {
  backlog_.take_back(delivery.offset, blame, delayed_until);
  if (blame != Blame::none && backlog_.dead().contains(delivery.offset))
    group_->last_failures[delivery.offset] = std::move(failure);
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

bool Cursor::refuse(Subscription& member, const messages::Nack& nack, Instant now) {
  const auto delivery = member.remove_first(nack.delivery_id, nack.delivery_id + 1, now);
  if (!delivery) return false;
  std::string detail = nack.reason ? *nack.reason : "";
  if (!nack.is_final) {
    const std::chrono::milliseconds delay(std::min(nack.delay_ms, wire::kMaxNackDelayMs));
    take_back(*delivery, nack.attempted ? Blame::refused : Blame::none,
              {FailureReason::refused, std::move(detail)}, now,
              nack.delay_ms == 0 ? std::nullopt : std::optional(now + delay));
  } else if (group_ && !feed_.is_dead_letter(delivery->topic)) {
    take_back(*delivery, Blame::rejected, {FailureReason::rejected, std::move(detail)}, now);
  } else {
    backlog_.settle(delivery->offset);
    if (TopicOwners* topics = owners()) topics->note_answer(delivery->topic, now);
  }
  update(member, now);
  return true;
}

// A cursor that was loaded has no entry for a window that was simply out. It gets them here, up to `offset`.
bool Cursor::settle_unsent(Offset offset) {
  Budget unlimited = Budget::unlimited();
  if (!group_) backlog_.list_sent_through(offset, unlimited);
  const Backlog::Entry* entry = backlog_.find(offset);
  return entry != nullptr && entry->state != Backlog::State::in_flight && backlog_.write_off(offset);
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
    take_back(delivery, may_be_cause ? blame_for_silence(deliveries_out, id == oldest_id) : Blame::none,
              {FailureReason::timeout}, now);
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
  bool changed = pass_early_messages();
  changed |= write_off_erased(sending.stats, budget);
  review_latecomers(sending.now, budget);
  const Offset end_offset = group_ ? UINT64_MAX : members_.front()->end_offset;
  while (!budget.is_spent()) {
    Subscription* idle_member = find_member_for_suspect(sending);
    if (idle_member == nullptr && !rotation_.has_room(sending.gates)) break;
    const bool has_released = topics != nullptr && topics->release_one(sending.gates, sending.now);
    const Backlog::Entry* entry = idle_member != nullptr ? backlog_.peek_suspect() : backlog_.peek(budget);
    if (entry == nullptr && !has_released) break;
    budget.spend(store::cost::kDelivery);
    if (entry == nullptr) continue;
    const TopicId topic = entry->posting.topic;
    if (entry->posting.offset >= end_offset) break;
    if (send_or_skip(sending, *entry, idle_member, budget)) {
      changed = true;
    } else if (!backlog_.is_held(topic)) {
      break;
    }
  }
  // A visit that is cut short is followed by another, so a long run of losses makes one gap.
  if (!budget.is_spent()) tell_gap(sending);
  tell_end(sending, budget);
  return changed;
}

// `entry` is the one that was last peeked at. False if it has to wait, for a member or for its row.
bool Cursor::send_or_skip(const Sending& sending, const Backlog::Entry& entry, Subscription* idle_member,
                          Budget& budget) {
  const Posting posting = entry.posting;
  const auto skip_lapsed = [&](const Lapse& lapse) {
    backlog_.discard_next();
    note_lapse(posting.offset, lapse, sending.stats);
    return true;
  };
  const std::optional<Lapse> lapse = feed_.lifetimes().lapse_of(posting);
  if (lapse && !must_resend(posting)) return skip_lapsed(*lapse);

  const store::RowCache::Lookup found = feed_.row_of(posting.offset, backlog_.upcoming(), budget);
  if (found.is_damaged) {
    backlog_.discard_next();
    note_damage(posting.offset, sending.stats);
    return true;
  }
  if (found.row == nullptr) return false;  // It is being read, and the cursor is woken when it is there.
  const store::RowPtr& row = *found.row;
  const store::Record record = row->record(posting.offset);
  if (const std::optional<Lapse> erasure = feed_.erasure_of(record)) return skip_lapsed(*erasure);
  if (!is_wanted(record)) {
    backlog_.discard_next();
    return true;
  }

  const size_t payload_bytes = payload_bytes_of(record);
  Subscription* member = idle_member != nullptr ? isolate(*idle_member, posting.topic, sending.now)
                                                : choose_member(entry, payload_bytes, sending);
  if (member == nullptr) return false;
  tell_gap(sending);
  // A QoS 1 delivery shares its row, and credit bounds how many wait. At QoS 0 the core has to encrypt or
  // drop each at once, and nothing but the budget keeps this thread from outrunning it.
  if (is_live()) budget.spend(0, posting.bytes);
  send(sending, *member, entry, row, record, payload_bytes);
  return true;
}

bool Cursor::must_resend(const Posting& posting) const {
  const Courier* courier = group_ ? nullptr : members_.front()->session.courier;
  return courier != nullptr && !feed_.is_forbidden(posting) &&
         courier->must_resend(*members_.front(), posting.offset);
}

bool Cursor::is_wanted(const store::Record& record) {
  // A dead letter would reveal its original.
  if (not_before_unix_ms_ != 0 && feed_.is_dead_letter(record.topic) &&
      record.traits.origin < feed_.find_time(not_before_unix_ms_)) {
    return false;
  }
  Courier* courier = group_ ? nullptr : members_.front()->session.courier;
  return courier == nullptr || courier->wants(*members_.front(), record);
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
  Session& session = member.session;
  const uint64_t least_cost = sending.gates.least_delivery_cost();
  session.unsent_bytes +=
      session.courier != nullptr
          ? session.courier->carry(member, delivery, row, record, least_cost)
          : sending.outbox.deliver(session.recipient, member.id, delivery, row, least_cost);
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
  if (member != nullptr) last_number = member->member_number();
  return member;
}

// The end follows the first delivery of the last message, whether or not the window then has room.
void Cursor::tell_end(const Sending& sending, Budget& budget) {
  Subscription& member = *members_.front();
  if (!member.awaits_end || !member.is_receiving() || !untold_gap_.empty()) return;
  const Backlog::Entry* next = backlog_.peek(budget);
  if ((next != nullptr ? next->posting.offset : backlog_.frontier()) < member.end_offset) return;
  member.awaits_end = false;
  sending.outbox.send(member.session.recipient, messages::UntilReached{member.id});
}

const LastFailure* Cursor::last_failure(Offset offset) const {
  const auto found = group_->last_failures.find(offset);
  return found == group_->last_failures.end() ? nullptr : &found->second;
}

void Cursor::forget_failures() {
  absl::erase_if(group_->last_failures,
                 [this](const auto& each) { return !backlog_.dead().contains(each.first); });
}

void Cursor::revive(const Posting& posting) {
  backlog_.revive(posting);
  group_->may_have_latecomers = true;
}

void Cursor::move_to(Offset offset, uint64_t unix_ms) {
  feed_.place(unix_ms);
  backlog_.restart_at(offset);
  set_not_before(not_before_unix_ms_);
  untold_gap_ = {};
  for (Subscription* member : members_) {
    member->forget_offsets();
    member->forget_gaps();
  }
}

}  // namespace pssp::delivery
