#include "broker/persistence/delivery/backlog.h"

#include <algorithm>

namespace pssp::delivery {

Posting Backlog::Queue::pop() {
  const Posting posting = items_[first_++];
  if (empty() && items_.capacity() > kLaneReadAhead) {
    *this = {};
  } else if (empty() || first_ >= kMaxAhead) {
    items_.erase(items_.begin(), items_.begin() + std::exchange(first_, 0));
  }
  return posting;
}

void Backlog::Queue::erase(Offset first, Offset end) {
  items_.erase(items_.begin(), items_.begin() + std::exchange(first_, 0));
  std::erase_if(items_,
                [=](const Posting& posting) { return posting.offset >= first && posting.offset < end; });
}

Backlog::Backlog(Feed& feed, const store::Progress& progress)
    : feed_(feed),
      scanned_to_(progress.next),
      sent_before_(progress.sent_before),
      all_owed_from_(progress.next) {
  for (const auto& [topic, next] : progress.lanes) lanes_[topic].unread_from = next;
  for (const auto& [posting, failed_attempts, was_sent] : progress.unsettled) {
    requeue(unsettled_[posting.offset] = {posting, State::waiting, was_sent, failed_attempts});
    if (const auto lane = lanes_.find(posting.topic); lane != lanes_.end()) ++lane->second.holders;
  }
  for (const store::Progress::Lane& lane : progress.lanes) {
    if (lanes_[lane.topic].holders == 0) free_lanes_.push_back(lane.topic);
  }
}

// Lanes that exist are honoured under either policy, so a change in either direction loses nothing.
void Backlog::set_policy(bool by_topic, uint32_t max_attempts) {
  if (by_topic && !by_topic_) {
    for (auto& [topic, lane] : lanes_) lane.holders = 0;
    for (const auto& [offset, entry] : unsettled_) ++lanes_[entry.posting.topic].holders;
  }
  by_topic_ = by_topic;
  if (std::exchange(max_attempts_, max_attempts) == max_attempts) return;
  for (auto& [offset, entry] : unsettled_) {
    if (entry.state != State::waiting && entry.state != State::dead) continue;
    unlist(entry);
    requeue(entry);
  }
}

store::Progress Backlog::progress() const {
  store::Progress progress{.next = frontier(), .sent_before = sent_before_};
  // A window that is simply out needs no entries: saving an earlier frontier says the same. So a subscriber
  // that acknowledges in order, or not at all, costs a few bytes whatever its window.
  auto listed_end = unsettled_.end();
  for (const bool can_fold = !has_queued_lane(); can_fold && listed_end != unsettled_.begin(); --listed_end) {
    const Entry& entry = std::prev(listed_end)->second;
    if (entry.posting.offset < all_owed_from_ || !entry.was_sent || entry.failed_attempts > 0) break;
    progress.next = entry.posting.offset;
    progress.sent_before = std::max(progress.sent_before, progress.next + 1);
  }
  for (auto listed = unsettled_.begin(); listed != listed_end; ++listed) {
    const Entry& entry = listed->second;
    if (entry.state != State::leftover) {
      progress.unsettled.push_back({entry.posting, entry.failed_attempts, entry.was_sent});
    }
  }
  for (const auto& [topic, lane] : lanes_) {
    if (lane.next() != 0) progress.lanes.push_back({topic, lane.next()});
  }
  // The map's order differs between runs, and the same history should give the same bytes.
  std::sort(progress.lanes.begin(), progress.lanes.end(),
            [](const auto& a, const auto& b) { return a.topic < b.topic; });
  return progress;
}

bool Backlog::has_queued_lane() const {
  return std::any_of(lanes_.begin(), lanes_.end(), [](const auto& lane) { return lane.second.next() != 0; });
}

void Backlog::stop_following() {
  scanned_to_ = frontier();
  is_following_ = false;
  ahead_ = {};
}

const Backlog::Entry* Backlog::peek(Budget& budget) {
  if (!advance_lanes(budget)) return nullptr;
  if (!waiting_.empty()) return &unsettled_.at(*waiting_.begin());
  if ((by_topic_ ? lanes_.size() : unsettled_.size()) >= kMaxUnsettled) return nullptr;
  while (!ahead_.empty() || read_ahead(budget)) {
    const auto lane = lanes_.empty() ? lanes_.end() : lanes_.find(ahead_.front().topic);
    if (lane == lanes_.end()) {
      fresh_.posting = ahead_.front();
      fresh_.was_sent = fresh_.posting.offset < sent_before_;
      return &fresh_;
    }
    const Offset passed = ahead_.pop().offset;
    if (lane->second.unread_from == 0) lane->second.unread_from = passed;
  }
  return nullptr;
}

bool Backlog::read_ahead(Budget& budget) {
  while (ahead_.empty() && !is_following_ && !budget.is_spent()) {
    scanned_to_ = feed_.scan(std::nullopt, scanned_to_, kMaxAhead, ahead_.storage(), budget);
    is_following_ = scanned_to_ == feed_.end();
  }
  return !ahead_.empty();
}

// Every free lane is advanced before anything is sent, since any of them may hold the oldest message.
bool Backlog::advance_lanes(Budget& budget) {
  while (!free_lanes_.empty()) {
    const TopicId topic = free_lanes_.back();
    Lane& lane = lanes_.at(topic);
    if (lane.read_ahead.empty() && lane.unread_from != 0) {
      if (budget.is_spent()) return false;
      read_lane(topic, lane, budget);
      continue;
    }
    free_lanes_.pop_back();
    if (lane.read_ahead.empty()) {
      lanes_.erase(topic);
    } else {
      const Posting posting = lane.read_ahead.pop();
      lane.holders = 1;
      requeue(unsettled_[posting.offset] = {posting, State::waiting, posting.offset < sent_before_});
    }
  }
  return true;
}

void Backlog::read_lane(TopicId topic, Lane& lane, Budget& budget) {
  const Offset limit = frontier();
  const Offset next = feed_.scan(topic, lane.unread_from, kLaneReadAhead, lane.read_ahead.storage(), budget);
  lane.read_ahead.erase(limit, UINT64_MAX);
  lane.unread_from = next < limit ? next : 0;
}

Backlog::Entry& Backlog::take_next() {
  if (!waiting_.empty()) return unsettled_.at(waiting_.extract(waiting_.begin()).value());
  const Posting posting = ahead_.pop();
  if (by_topic_) lanes_[posting.topic].holders = 1;
  return unsettled_.emplace_hint(unsettled_.end(), posting.offset, Entry{posting})->second;
}

void Backlog::send_next() {
  Entry& entry = take_next();
  entry.state = State::in_flight;
  entry.was_sent = true;
}

void Backlog::discard_next() {
  if (waiting_.empty()) return note_settled(ahead_.pop());
  write_off(*waiting_.begin());
}

bool Backlog::settle(Offset offset) {
  const auto found = unsettled_.find(offset);
  if (found == unsettled_.end()) return false;
  const bool was_owed = found->second.state != State::leftover;
  if (was_owed) note_settled(found->second.posting);
  remove(found);
  return was_owed;
}

void Backlog::take_back(Offset offset, bool failed, std::optional<Instant> delayed_until) {
  const auto found = unsettled_.find(offset);
  if (found == unsettled_.end()) return;
  Entry& entry = found->second;
  if (entry.state == State::leftover) return remove(found);
  if (failed && entry.failed_attempts < UINT16_MAX) ++entry.failed_attempts;
  requeue(entry);
  if (delayed_until && entry.state == State::waiting) {
    unlist(entry);
    entry.state = State::delayed;
    entry.delayed_until = *delayed_until;
    delayed_.emplace(*delayed_until, offset);
  }
}

bool Backlog::write_off(Offset offset) {
  const auto found = unsettled_.find(offset);
  if (found == unsettled_.end() || found->second.state == State::leftover) return false;
  Entry& entry = found->second;
  note_settled(entry.posting);
  if (entry.state == State::in_flight) {
    entry.state = State::leftover;
  } else {
    unlist(entry);
    remove(found);
  }
  return true;
}

void Backlog::wake(Instant now) {
  while (next_wake() <= now) requeue(unsettled_.at(delayed_.extract(delayed_.begin()).value().second));
}

void Backlog::requeue(Entry& entry) {
  const bool is_dead = max_attempts_ != 0 && entry.failed_attempts >= max_attempts_ &&
                       !feed_.is_dead_letter(entry.posting.topic);
  entry.state = is_dead ? State::dead : State::waiting;
  (is_dead ? dead_ : waiting_).insert(entry.posting.offset);
}

void Backlog::unlist(const Entry& entry) {
  const Offset offset = entry.posting.offset;
  if (entry.state == State::waiting) waiting_.erase(offset);
  if (entry.state == State::delayed) delayed_.erase({entry.delayed_until, offset});
  if (entry.state == State::dead) dead_.erase(offset);
}

void Backlog::remove(Entries::iterator entry) {
  const TopicId topic = entry->second.posting.topic;
  unsettled_.erase(entry);
  const auto lane = lanes_.empty() ? lanes_.end() : lanes_.find(topic);
  if (lane == lanes_.end() || --lane->second.holders > 0) return;
  if (lane->second.next() == 0) {
    lanes_.erase(lane);
  } else {
    free_lanes_.push_back(topic);
  }
}

void Backlog::note_settled(const Posting& posting) {
  all_owed_from_ = std::max(all_owed_from_, posting.offset + 1);
  if (posting.offset >= measured_to_) return;
  --measured_.messages;
  measured_.bytes -= posting.bytes;
}

bool Backlog::owes(const Posting& posting) const {
  if (posting.offset >= frontier()) return true;
  if (const Entry* entry = find(posting.offset)) return entry->state != State::leftover;
  const auto lane = lanes_.find(posting.topic);
  return lane != lanes_.end() && lane->second.next() != 0 && posting.offset >= lane->second.next();
}

const Backlog::Entry* Backlog::find(Offset offset) const {
  const auto found = unsettled_.find(offset);
  return found == unsettled_.end() ? nullptr : &found->second;
}

Offset Backlog::frontier() const {
  if (!ahead_.empty()) return ahead_.front().offset;
  return is_following_ ? feed_.end() : scanned_to_;
}

Offset Backlog::floor() const {
  const auto owed = std::find_if(unsettled_.begin(), unsettled_.end(),
                                 [](const auto& entry) { return entry.second.state != State::leftover; });
  Offset floor = owed == unsettled_.end() ? frontier() : owed->first;
  for (const auto& [topic, lane] : lanes_) {
    if (lane.next() != 0) floor = std::min(floor, lane.next());
  }
  return floor;
}

bool Backlog::measure(Budget& budget, uint64_t enough_bytes) {
  constexpr size_t kStep = 8192;
  // Without a queued lane, all that is owed behind the scan is in memory.
  const Offset known_to = is_following_ ? feed_.end() : scanned_to_;
  if (measured_to_ < known_to && !has_queued_lane()) {
    measured_ = {};
    for (const auto& [offset, entry] : unsettled_) {
      if (entry.state != State::leftover) measured_.add(entry.posting);
    }
    for (const Posting& posting : ahead_.view()) measured_.add(posting);
    measured_to_ = known_to;
  }
  measured_to_ = std::max(measured_to_, floor());

  std::vector<Posting> postings;
  while (measured_to_ < feed_.end() && measured_.bytes <= enough_bytes && !budget.is_spent()) {
    postings.clear();
    measured_to_ = feed_.scan(std::nullopt, measured_to_, kStep, postings, budget);
    for (const Posting& posting : postings) {
      if (owes(posting)) measured_.add(posting);
    }
  }
  return measured_to_ == feed_.end();
}

std::optional<Offset> Backlog::oldest(Budget& budget) {
  advance_lanes(budget);
  std::vector<Posting> found;
  for (Offset from = floor(); from < feed_.end() && !budget.is_spent();) {
    const bool is_at_frontier = from >= frontier();
    found.clear();
    from = feed_.scan(std::nullopt, from, 1, found, budget);
    if (!found.empty() && owes(found.front())) return found.front().offset;
    // The next call need not search this stretch again.
    if (is_at_frontier && found.empty() && ahead_.empty() && !is_following_) scanned_to_ = from;
  }
  return std::nullopt;
}

void Backlog::forget(Offset first, Offset end, Amount owed) {
  const bool was_counted = measured_to_ >= end;
  const Amount remaining{measured_.messages - owed.messages, measured_.bytes - owed.bytes};

  std::vector<Offset> gone;
  for (auto entry = unsettled_.lower_bound(first); entry != unsettled_.end() && entry->first < end; ++entry) {
    gone.push_back(entry->first);
  }
  for (const Offset offset : gone) write_off(offset);
  ahead_.erase(first, end);
  for (auto& [topic, lane] : lanes_) {
    lane.read_ahead.erase(first, end);
    if (lane.unread_from != 0 && lane.unread_from >= first && lane.unread_from < end) lane.unread_from = end;
  }
  if (!is_following_ && scanned_to_ >= first && scanned_to_ < end) scanned_to_ = end;
  // A lane speaks only for what is behind the frontier.
  for (auto& [topic, lane] : lanes_) {
    if (lane.unread_from >= frontier()) lane.unread_from = 0;
  }

  measured_ = was_counted ? remaining : Amount();
  if (!was_counted) measured_to_ = 0;
}

void Backlog::restart_at(Offset offset) {
  ahead_ = {};
  scanned_to_ = all_owed_from_ = offset;
  sent_before_ = 0;
  is_following_ = false;
  unsettled_.clear();
  waiting_.clear();
  delayed_.clear();
  dead_.clear();
  lanes_.clear();
  free_lanes_.clear();
  measured_ = {};
  measured_to_ = 0;
}

}  // namespace pssp::delivery
