#include "broker/persistence/delivery/backlog.h"

#include <algorithm>

namespace pssp::delivery {

Posting Backlog::Queue::pop() {
  const Posting posting = items_[first_++];
  if (empty() && items_.capacity() > kMinAhead) {
    *this = {};
  } else if (empty() || first_ >= kMaxAhead) {
    items_.erase(items_.begin(), items_.begin() + std::exchange(first_, 0));
  }
  return posting;
}

Backlog::Backlog(Feed& feed, const store::Progress& progress)
    : feed_(feed),
      scanned_to_(progress.next),
      sent_before_(progress.sent_before),
      all_owed_from_(progress.next) {
  for (const auto& [topic, next] : progress.lanes) lanes_.edit()[topic].unread_from = next;
  for (const store::Progress::Unsettled& saved : progress.unsettled) {
    requeue(put({saved.posting, State::waiting, saved.was_sent, saved.failed_attempts, saved.suspicion}));
  }
  for (const store::Progress::Lane& lane : progress.lanes)
    review_lane(lane.topic, lanes_.edit().at(lane.topic));
}

// Lanes that exist are honoured under either policy, so a change in either direction loses nothing.
void Backlog::set_policy(bool by_topic, uint32_t max_attempts, uint32_t max_inflight_per_topic) {
  if (by_topic == by_topic_ && max_attempts == max_attempts_ &&
      max_inflight_per_topic == max_inflight_per_topic_) {
    return;
  }
  by_topic_ = by_topic;
  max_attempts_ = max_attempts;
  max_inflight_per_topic_ = max_inflight_per_topic;
  relist_all();
}

// Works out afresh which entries may be sent, which are dead, and what each lane has out.
void Backlog::relist_all() {
  waiting_.clear();
  if (Setbacks* setbacks = setbacks_.edited()) {
    setbacks->suspects.clear();
    setbacks->dead.clear();
  }
  edit_each_lane([](Lane& lane) {
    lane.in_flight = 0;
    lane.unsent.clear();
    lane.is_held = false;
  });
  for (const auto& [offset, entry] : unsettled_) {
    Lane* lane = by_topic_ ? &lanes_.edit()[entry.posting.topic] : find_lane(entry.posting.topic);
    if (lane == nullptr) continue;
    if (entry.state == State::in_flight || entry.state == State::leftover) {
      ++lane->in_flight;
    } else {
      lane->unsent.insert(offset);
    }
  }
  for (auto& [offset, entry] : unsettled_) {
    if (entry.state == State::waiting || entry.state == State::dead) requeue(entry);
  }
  std::vector<TopicId> topics;
  for (const auto& [topic, lane] : *lanes_) topics.push_back(topic);
  std::sort(topics.begin(), topics.end());
  for (const TopicId topic : topics) review_lane(topic, lanes_.edit().at(topic));
}

store::Progress Backlog::progress() const {
  store::Progress progress{.next = frontier(), .sent_before = sent_before_};
  // A window that is simply out needs no entries: saving an earlier frontier says the same. So a subscriber
  // that acknowledges in order, or not at all, costs a few bytes whatever its window.
  auto listed_end = unsettled_.end();
  for (const bool can_fold = !has_queued_lane(); can_fold && listed_end != unsettled_.begin(); --listed_end) {
    const Entry& entry = std::prev(listed_end)->second;
    const bool has_history = entry.failed_attempts > 0 || entry.suspicion != store::Suspicion::none;
    if (entry.posting.offset < all_owed_from_ || !entry.was_sent || has_history) break;
    progress.next = entry.posting.offset;
    progress.sent_before = std::max(progress.sent_before, progress.next + 1);
  }
  for (auto listed = unsettled_.begin(); listed != listed_end; ++listed) {
    const Entry& entry = listed->second;
    if (entry.state != State::leftover) {
      progress.unsettled.push_back({entry.posting, entry.failed_attempts, entry.was_sent, entry.suspicion});
    }
  }
  for (const auto& [topic, lane] : *lanes_) {
    if (lane.next().has_value()) progress.lanes.push_back({topic, *lane.next()});
  }
  // The map's order differs between runs, and the same history should give the same bytes.
  std::sort(progress.lanes.begin(), progress.lanes.end(),
            [](const auto& a, const auto& b) { return a.topic < b.topic; });
  return progress;
}

bool Backlog::has_queued_lane() const {
  return std::any_of(lanes_->begin(), lanes_->end(),
                     [](const auto& lane) { return lane.second.next().has_value(); });
}

void Backlog::follow(const Arrivals& arrivals) {
  arrivals_ = &arrivals;
  is_following_ = scanned_to_ == feed_.end();
}

void Backlog::stop_following() {
  scanned_to_ = frontier();
  is_following_ = false;
  arrivals_ = nullptr;
  ahead_ = {};
}

// The first offset that may hold a matching message which has not been fetched.
Offset Backlog::read_to() const {
  if (!reads_arrivals()) return scanned_to_;
  const std::span<const Posting> unread = arrivals_->since(scanned_to_);
  return unread.empty() ? feed_.end() : unread.front().offset;
}

// For when the arrivals may name messages that the log no longer has.
void Backlog::fall_back_to_log() {
  scanned_to_ = read_to();
  is_following_ = false;
}

const Backlog::Entry* Backlog::peek(Budget& budget) {
  if (!advance_lanes(budget)) return nullptr;
  if (!waiting_.empty()) return peeked_ = &unsettled_.at(*waiting_.begin());
  if ((by_topic_ ? lanes_->size() : unsettled_.size()) >= kMaxUnsettled) return nullptr;
  while (!ahead_.empty() || read_ahead(budget)) {
    Lane* lane = find_lane(ahead_.front().topic);
    if (lane == nullptr || (has_room(*lane) && lane->unsent.empty() && !lane->next())) {
      fresh_.posting = ahead_.front();
      fresh_.was_sent = fresh_.posting.offset < sent_before_;
      return peeked_ = &fresh_;
    }
    const Offset passed = ahead_.pop().offset;
    if (!lane->unread_from) lane->unread_from = passed;
  }
  return nullptr;
}

const Backlog::Entry* Backlog::peek_suspect() {
  return peeked_ = &unsettled_.at(*setbacks_->suspects.begin());
}

bool Backlog::read_ahead(Budget& budget) {
  while (ahead_.empty() && !budget.is_spent()) {
    if (reads_arrivals()) {
      const std::span<const Posting> unread = arrivals_->since(scanned_to_);
      if (unread.empty()) break;
      const std::span<const Posting> taken = unread.first(std::min(unread.size(), kMinAhead));
      ahead_.storage().assign(taken.begin(), taken.end());
      scanned_to_ = taken.back().offset + 1;
      budget.spend(std::ssize(taken) / store::cost::kPostingsPerOperation);
    } else {
      const size_t limit = std::max(kMinAhead, kMaxAhead / (arrivals_ != nullptr ? arrivals_->readers : 1));
      scanned_to_ = feed_.scan(std::nullopt, scanned_to_, limit, ahead_.storage(), budget);
      is_following_ = arrivals_ != nullptr && scanned_to_ == feed_.end();
      if (scanned_to_ == feed_.end()) break;
    }
  }
  return !ahead_.empty();
}

Backlog::Lane* Backlog::find_lane(TopicId topic) {
  auto* lanes = lanes_.edited();
  if (lanes == nullptr) return nullptr;
  const auto found = lanes->find(topic);
  return found == lanes->end() ? nullptr : &found->second;
}

// Every free lane is advanced before anything is sent, since any of them may hold the oldest message.
bool Backlog::advance_lanes(Budget& budget) {
  while (!free_lanes_->empty()) {
    const TopicId topic = free_lanes_->back();
    Lane& lane = lanes_.edit().at(topic);
    const bool may_advance = has_room(lane) && lane.unsent.empty();
    if (may_advance && lane.read_ahead.empty() && lane.unread_from.has_value()) {
      if (budget.is_spent()) return false;
      read_lane(topic, lane, budget);
      continue;
    }
    free_lanes_.edit().pop_back();
    lane.is_free = false;
    if (may_advance && !lane.read_ahead.empty()) {
      const Posting posting = lane.read_ahead.pop();
      requeue(put({posting, State::waiting, posting.offset < sent_before_}));
    } else {
      review_lane(topic, lane);
    }
  }
  return true;
}

void Backlog::read_lane(TopicId topic, Lane& lane, Budget& budget) {
  const Offset limit = frontier();
  const Offset next = feed_.scan(topic, *lane.unread_from, kMinAhead, lane.read_ahead.storage(), budget);
  lane.read_ahead.erase(limit, UINT64_MAX);
  lane.unread_from = next < limit ? std::optional(next) : std::nullopt;
}

// After any change to a lane: offers its next message if it may have one out, and erases it if it is empty.
void Backlog::review_lane(TopicId topic, Lane& lane) {
  if (!lane.unsent.empty()) {
    const Entry& first = unsettled_.at(*lane.unsent.begin());
    if (first.state != State::waiting) return;
    const bool may_be_sent = has_room(lane) && (lane.in_flight == 0 || !must_go_alone(first));
    may_be_sent ? list(first) : unlist(first);
  } else if (lane.is_free || !has_room(lane)) {
    return;
  } else if (lane.next().has_value()) {
    lane.is_free = true;
    free_lanes_.edit().push_back(topic);
  } else if (lane.in_flight == 0) {
    lanes_.edit().erase(topic);
  }
}

Backlog::Entry& Backlog::add_fresh_entry() {
  ahead_.pop();
  return put(fresh_);
}

void Backlog::send_next() {
  const bool is_fresh = peeked_ == &fresh_;
  Entry& entry = is_fresh ? add_fresh_entry() : *peeked_;
  if (!is_fresh) unlist(entry);
  entry.state = State::in_flight;
  entry.was_sent = true;
  const TopicId topic = entry.posting.topic;
  Lane* lane = by_topic_ ? &lanes_.edit()[topic] : find_lane(topic);
  if (lane == nullptr) return;
  ++lane->in_flight;
  if (is_fresh) return;
  lane->unsent.erase(entry.posting.offset);
  review_lane(topic, *lane);
}

void Backlog::discard_next() {
  if (peeked_ == &fresh_) return note_settled(ahead_.pop());
  write_off(peeked_->posting.offset);
}

void Backlog::hold_next() {
  Entry& entry = peeked_ == &fresh_ ? add_fresh_entry() : *peeked_;
  lanes_.edit()[entry.posting.topic].is_held = true;
  requeue(entry);
}

void Backlog::release_lane(TopicId topic) {
  Lane* lane = find_lane(topic);
  if (lane == nullptr) return;
  lane->is_held = false;
  review_lane(topic, *lane);
}

bool Backlog::is_held(TopicId topic) const {
  const auto found = lanes_->find(topic);
  return found != lanes_->end() && found->second.is_held;
}

uint32_t Backlog::in_flight(TopicId topic) const {
  const auto found = lanes_->find(topic);
  return found == lanes_->end() ? 0 : found->second.in_flight;
}

bool Backlog::settle(Offset offset) {
  const auto found = unsettled_.find(offset);
  if (found == unsettled_.end()) return false;
  const bool was_owed = found->second.state != State::leftover;
  if (was_owed) note_settled(found->second.posting);
  remove(found);
  return was_owed;
}

void Backlog::take_back(Offset offset, Blame blame, std::optional<Instant> delayed_until) {
  const auto found = unsettled_.find(offset);
  if (found == unsettled_.end()) return;
  Entry& entry = found->second;
  if (entry.state == State::leftover) return remove(found);

  const bool is_charged = blame != Blame::none && blame != Blame::suspected;
  if (is_charged && entry.failed_attempts < UINT16_MAX) ++entry.failed_attempts;
  entry.is_rejected = blame == Blame::rejected;
  if (blame == Blame::refused || blame == Blame::rejected) entry.suspicion = store::Suspicion::none;
  if (blame == Blame::failed_alone) entry.suspicion = store::Suspicion::failed_alone;
  if (blame == Blame::suspected || blame == Blame::guessed) entry.suspicion = store::Suspicion::unproven;
  if (Lane* lane = find_lane(entry.posting.topic)) --lane->in_flight;
  requeue(entry, delayed_until);
}

bool Backlog::write_off(Offset offset) {
  const auto found = unsettled_.find(offset);
  if (found == unsettled_.end() || found->second.state == State::leftover) return false;
  Entry& entry = found->second;
  note_settled(entry.posting);
  if (entry.state == State::in_flight) {
    entry.state = State::leftover;
  } else {
    remove(found);
  }
  return true;
}

void Backlog::list_sent_through(Offset offset, Budget& budget) {
  if (offset >= sent_before_) return;
  while ((!ahead_.empty() || read_ahead(budget)) && ahead_.front().offset <= offset) {
    const Posting posting = ahead_.pop();
    requeue(put({posting, State::waiting, true}));
  }
}

std::vector<Posting> Backlog::find_erased(Budget& budget) const {
  std::vector<Posting> erased;
  for (const auto& [offset, entry] : unsettled_) {
    if (entry.state != State::leftover && feed_.lifetimes().is_erased(entry.posting))
      erased.push_back(entry.posting);
  }
  budget.spend(std::ssize(unsettled_) / 2);
  return erased;
}

void Backlog::wake(Instant now, Budget& budget) {
  while (next_wake() <= now && !budget.is_spent()) {
    auto& delayed = setbacks_.edit().delayed;
    requeue(unsettled_.at(delayed.extract(delayed.begin()).value().second));
    budget.spend(store::cost::kDelivery);
  }
}

// Puts an entry that is not in flight where it belongs: among the dead, the delayed or the waiting.
void Backlog::requeue(Entry& entry, std::optional<Instant> delayed_until) {
  const bool is_out_of_attempts = max_attempts_ != 0 && entry.failed_attempts >= max_attempts_ &&
                                  entry.suspicion != store::Suspicion::unproven;
  const bool is_dead =
      (is_out_of_attempts || entry.is_rejected) && !feed_.is_dead_letter(entry.posting.topic);
  entry.state = is_dead ? State::dead : delayed_until ? State::delayed : State::waiting;
  entry.delayed_until = delayed_until.value_or(Instant());
  Lane* lane = find_lane(entry.posting.topic);
  if (lane == nullptr || entry.state != State::waiting) list(entry);
  if (lane == nullptr) return;
  if (!lane->unsent.empty() && entry.posting.offset < *lane->unsent.begin()) {
    const Entry& overtaken = unsettled_.at(*lane->unsent.begin());
    if (overtaken.state == State::waiting) unlist(overtaken);
  }
  lane->unsent.insert(entry.posting.offset);
  review_lane(entry.posting.topic, *lane);
}

void Backlog::list(const Entry& entry) {
  const Offset offset = entry.posting.offset;
  if (entry.state == State::waiting) list_for_waiting(entry).insert(offset);
  if (entry.state == State::delayed) setbacks_.edit().delayed.emplace(entry.delayed_until, offset);
  if (entry.state == State::dead) setbacks_.edit().dead.insert(offset);
}

void Backlog::unlist(const Entry& entry) {
  const Offset offset = entry.posting.offset;
  if (entry.state == State::waiting) list_for_waiting(entry).erase(offset);
  if (entry.state == State::delayed) setbacks_.edit().delayed.erase({entry.delayed_until, offset});
  if (entry.state == State::dead) setbacks_.edit().dead.erase(offset);
}

void Backlog::remove(Entries::iterator entry) {
  const Posting posting = entry->second.posting;
  const bool was_out = entry->second.state == State::in_flight || entry->second.state == State::leftover;
  unlist(entry->second);
  unsettled_.erase(entry);
  Lane* lane = find_lane(posting.topic);
  if (lane == nullptr) return;
  if (was_out) {
    --lane->in_flight;
  } else {
    lane->unsent.erase(posting.offset);
  }
  review_lane(posting.topic, *lane);
}

void Backlog::note_settled(const Posting& posting) {
  all_owed_from_ = std::max(all_owed_from_, posting.offset + 1);
  if (posting.offset >= measured_to_) return;
  if (tally_epoch_ != feed_.lifetimes().epoch()) {
    drop_count();
  } else if (tally_->is_lasting()) {
    tally_.edit().remove_lasting({1, posting.bytes});
  } else {
    tally_.edit().remove(item_of(posting));
  }
}

bool Backlog::owes(const Posting& posting) const {
  // An entry comes first, since a dead letter may be retried from a stretch that the cursor has forfeited.
  if (const Entry* entry = find(posting.offset)) return entry->state != State::leftover;
  if (feed_.is_forfeited(posting.offset) || feed_.is_withdrawn(posting.offset)) return false;
  if (posting.offset >= frontier()) return true;
  const auto lane = lanes_->find(posting.topic);
  return lane != lanes_->end() && lane->second.next().has_value() && posting.offset >= lane->second.next();
}

const Backlog::Entry* Backlog::find(Offset offset) const {
  const auto found = unsettled_.find(offset);
  return found == unsettled_.end() ? nullptr : &found->second;
}

Offset Backlog::frontier() const {
  return ahead_.empty() ? read_to() : ahead_.front().offset;
}

Offset Backlog::floor() const {
  const auto owed = std::find_if(unsettled_.begin(), unsettled_.end(),
                                 [](const auto& entry) { return entry.second.state != State::leftover; });
  Offset floor = std::min(frontier(), owed == unsettled_.end() ? UINT64_MAX : owed->first);
  for (const auto& [topic, lane] : *lanes_) {
    if (lane.next().has_value()) floor = std::min(floor, *lane.next());
  }
  return floor;
}

void Backlog::forget(OffsetRange range, Offset empty_from, std::optional<Amount> owed) {
  fall_back_to_log();
  const Offset end = range.end;
  // The count goes on only if the range can simply be taken off it.
  const Offset still_measured_to = owed && measured_to_ >= end && tally_->is_lasting() ? measured_to_ : 0;
  measured_to_ = 0;

  std::vector<Offset> gone;
  for (auto entry = unsettled_.lower_bound(range.first); entry != unsettled_.end() && entry->first < end;
       ++entry) {
    gone.push_back(entry->first);
  }
  for (const Offset offset : gone) write_off(offset);
  const OffsetRange passed{empty_from, end};
  ahead_.erase(passed.first, end);
  edit_each_lane([&](Lane& lane) {
    lane.read_ahead.erase(passed.first, end);
    if (lane.unread_from && passed.holds(*lane.unread_from)) lane.unread_from = end;
  });
  if (!is_following_ && passed.holds(scanned_to_)) scanned_to_ = end;
  trim_lanes();

  measured_to_ = still_measured_to;
  if (measured_to_ == 0) {
    drop_count();
  } else {
    tally_.edit().remove_lasting(*owed);
  }
}

void Backlog::forget_withdrawn() {
  fall_back_to_log();
  drop_count();
  const auto is_withdrawn = [this](const Posting& posting) { return feed_.is_withdrawn(posting.offset); };
  std::vector<Offset> gone;
  for (const auto& [offset, entry] : unsettled_) {
    if (is_withdrawn(entry.posting)) gone.push_back(offset);
  }
  for (const Offset offset : gone) write_off(offset);
  ahead_.erase_if(is_withdrawn);
  edit_each_lane([&](Lane& lane) { lane.read_ahead.erase_if(is_withdrawn); });
  trim_lanes();
}

// A lane speaks only for what is behind the frontier.
void Backlog::trim_lanes() {
  edit_each_lane([&](Lane& lane) {
    if (lane.unread_from >= frontier()) lane.unread_from.reset();
  });
}

void Backlog::revive(const Posting& posting) {
  all_owed_from_ = std::max(all_owed_from_, posting.offset + 1);
  lapsed_before_ = std::min(lapsed_before_, posting.offset);
  if (posting.offset < measured_to_) tally_.edit().add(item_of(posting));
  // An entry that is there already is a leftover, whose copy is still out.
  const bool is_new = find(posting.offset) == nullptr;
  Entry& entry = put({posting, State::in_flight, true});
  if (!is_new) return;
  if (by_topic_) lanes_.edit().try_emplace(posting.topic);
  requeue(entry);
}

void Backlog::restart_at(Offset offset) {
  ahead_ = {};
  scanned_to_ = all_owed_from_ = offset;
  sent_before_ = 0;
  is_following_ = false;
  unsettled_.clear();
  waiting_.clear();
  setbacks_.reset();
  lanes_.reset();
  free_lanes_.reset();
  drop_count();
  lapsed_before_ = 0;
}

}  // namespace pssp::delivery
