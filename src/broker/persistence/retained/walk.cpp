#include "broker/persistence/retained/walk.h"

#include "common/wire/topic.h"

namespace pssp::retained {
namespace {

// Past either, a topic that changes gets only its newer message, and of those at QoS 0 only the newest.
constexpr uint64_t kMaxPinnedBytesPerWalk = 4 * kMiB;
constexpr uint64_t kMaxPinnedBytes = 32 * kMiB;

}  // namespace

Walk::Walk(Shared& shared, delivery::Subscription& subscription)
    : WalkStart(shared.values.last_serial()),
      shared_(shared),
      subscription_(subscription),
      filter_(subscription.cursor.key().filter),
      cursor_floor_(subscription.cursor.backlog().floor()) {
  shared_.by_filter[filter_].push_back(filter_place_);
  shared_.unended.push_back(unended_place_);
}

Walk::~Walk() {
  shared_.pinned_bytes -= pinned_bytes_;
  unended_place_.unlink();
  filter_place_.unlink();
  if (shared_.by_filter[filter_].empty()) shared_.by_filter.erase(filter_);
}

Walk::Outcome Walk::advance(Now now, store::Budget& budget) {
  const Values& values = shared_.values;
  while (!has_sent_end_) {
    if (budget.is_spent()) return Outcome::out_of_budget;
    if (const auto found = values.seek(filter_, next_topic_); found != values.entries().end()) {
      const auto& [topic, entry] = *found;
      budget.spend(store::cost::kCursorVisit);
      const bool is_due = began_after(entry.serial) && wire::matches(filter_, topic);
      if (is_due && !offer(entry.value, now, budget)) return Outcome::out_of_room;
      next_topic_ = Values::next_after(filter_, topic);
    } else if (!outdated_.empty()) {
      // These come last, since an MQTT session notes how far it has got by a topic's name.
      if (!offer(outdated_.back(), now, budget)) return Outcome::out_of_room;
      unpin(*outdated_.back());
      outdated_.pop_back();
    } else {
      shared_.sender.send_end(subscription_);
      has_sent_end_ = true;
    }
  }
  for (; !queued_.empty(); queued_.pop_front()) {
    if (budget.is_spent()) return Outcome::out_of_budget;
    const ValuePtr& message = queued_.front();
    shared_.sender.send(subscription_, message, Occasion::relaying);
    budget.spend(store::cost::kDelivery, std::ssize(message->record().content));
    unpin(*message);
    const auto newest = newest_queued_.find(message->topic());
    if (newest->second == queued_.begin()) newest_queued_.erase(newest);
  }
  return Outcome::ended;
}

bool Walk::offer(const ValuePtr& value, Now now, store::Budget& budget) {
  budget.spend(store::cost::kDelivery);
  if (!is_wanted(*value, now)) return true;
  if (!shared_.sender.has_room(subscription_, *value)) return false;
  shared_.sender.send(subscription_, value, Occasion::subscribing);
  return true;
}

bool Walk::is_wanted(const Value& value, Now now) const {
  const store::Record& record = value.record();
  const auth::PackedPrincipal& principal = *subscription_.session.principal;
  const uint64_t stored_unix_ms = record.stored_unix_ms();
  const bool is_older_than_principal = record.offset != 0 ? record.offset < principal.first_offset
                                                          : stored_unix_ms < principal.created_unix_ms;
  if (principal.kind == auth::Kind::device && is_older_than_principal) return false;
  if (stored_unix_ms < subscription_.not_before_unix_ms) return false;
  return !record.posting().has_expired(now.unix_ms()) && !will_cursor_send(value);
}

// A cursor that is behind may be owed older messages of the topic, which must not follow the value. The value
// then comes in its turn, as one of the cursor's messages.
bool Walk::will_cursor_send(const Value& value) const {
  store::Posting posting = value.record().posting();
  if (posting.offset < cursor_floor_ || !shared_.log.place_of(posting.offset)) return false;
  const std::optional<store::TopicId> topic = shared_.log.topics().find(value.topic());
  if (!topic) return false;
  posting.topic = *topic;
  delivery::Cursor& cursor = subscription_.cursor;
  const delivery::Backlog::Entry* entry = cursor.backlog().find(posting.offset);
  const bool has_been_sent = entry != nullptr && entry->state == delivery::Backlog::State::in_flight;
  return !has_been_sent && cursor.backlog().owes(posting) && !cursor.feed().has_lapsed(posting);
}

void Walk::on_outdated(const Values::Entry& entry) {
  const Value& value = *entry.value;
  if (has_sent_end_ || !began_after(entry.serial) || value.topic() < next_topic_ || !may_pin(value)) return;
  pin(value);
  outdated_.push_back(entry.value);
}

bool Walk::queue(const ValuePtr& message) {
  auto newest = newest_queued_.find(message->topic());
  if (!may_pin(*message)) {
    // Values that expire leave the store but not this queue, so even current values need a bound here.
    if (shared_.pinned_bytes >= kMaxPinnedBytes + shared_.values.bytes()) return false;
    if (newest != newest_queued_.end()) {
      unpin(**newest->second);
      queued_.erase(newest->second);
      shared_.sender.report_drop(subscription_);
    } else if (!message->record().traits.retain || payload_bytes_of(message->record()) == 0) {
      return false;  // A topic's current value always has a place, since the store holds it anyway.
    }
  }
  pin(*message);
  queued_.push_back(message);
  newest_queued_.insert_or_assign(std::string(message->topic()), std::prev(queued_.end()));
  return true;
}

void Walk::on_erased(const store::Erasure& erasure) {
  const auto take_if_erased = [&](const ValuePtr& value) {
    if (!erasure.covers(value->topic(), value->record().stored_unix_us)) return false;
    unpin(*value);
    return true;
  };
  std::erase_if(outdated_, take_if_erased);
  if (queued_.remove_if(take_if_erased) == 0) return;
  newest_queued_.clear();
  for (auto message = queued_.begin(); message != queued_.end(); ++message)
    newest_queued_.insert_or_assign(std::string((*message)->topic()), message);
}

bool Walk::may_pin(const Value& value) const {
  const size_t bytes = bytes_of(value.record());
  return pinned_bytes_ + bytes <= kMaxPinnedBytesPerWalk && shared_.pinned_bytes + bytes <= kMaxPinnedBytes;
}

void Walk::pin(const Value& value) {
  pinned_bytes_ += bytes_of(value.record());
  shared_.pinned_bytes += bytes_of(value.record());
}

void Walk::unpin(const Value& value) {
  pinned_bytes_ -= bytes_of(value.record());
  shared_.pinned_bytes -= bytes_of(value.record());
}

}  // namespace pssp::retained
