#include "broker/persistence/delivery/scheduler.h"

#include <absl/container/flat_hash_set.h>

namespace pssp::delivery {
namespace {

// A message is copied to the arrivals of at most this many filters. Where more match, their cursors are only
// woken, and search the log within their budget.
constexpr size_t kMaxAudiencesPerPosting = 16;
// A filter that comes or goes invalidates only its own topics' routes, if it can match no more than this
// many.
constexpr size_t kMaxRoutesInvalidated = 16;
// So many cursors of one filter are a crowd, and one that lags by no more messages than this stays with it.
constexpr size_t kMinCrowd = 64;
constexpr size_t kMaxLagInCrowd = 256;

}  // namespace

void Scheduler::attach(Cursor& cursor) {
  Audience& audience = audiences_[cursor.key().filter];
  if (audience.arrivals.readers == 0) {
    audience.arrivals.skip_to(cursor.feed().end());
    invalidate_routes(cursor.key().filter);
  }
  ++audience.arrivals.readers;
  attached_.try_emplace(cursor.id(), cursor, audience, delays_);
  cursor.backlog().follow(audience.arrivals);
  cursor.pace = cursor.is_group() || cursor.backlog().has_read_all() ? Pace::keeping_up : Pace::behind;
}

void Scheduler::detach(Cursor& cursor) {
  Attachment& attachment = attached_.at(cursor.id());
  Audience& audience = attachment.audience;
  cursor.backlog().stop_following();
  stop_sleeping(attachment);
  attached_.erase(cursor.id());
  --audience.arrivals.readers;
  if (audience.arrivals.readers > 0) return;
  audiences_.erase(cursor.key().filter);
  invalidate_routes(cursor.key().filter);
}

void Scheduler::invalidate_routes(std::string_view filter) {
  const auto invalidate = [this](std::optional<TopicId> topic) {
    if (topic && *topic < routes_.size()) routes_[*topic].epoch = 0;
  };
  const size_t wildcard = filter.find_first_of("+#");
  if (wildcard == std::string_view::npos) return invalidate(topics_.find(filter));
  // "a/#" also matches "a".
  if (wildcard > 0) invalidate(topics_.find(filter.substr(0, wildcard - 1)));
  size_t count = 0;
  const bool found_all = topics_.for_each_starting_with(filter.substr(0, wildcard), [&](TopicId topic) {
    invalidate(topic);
    return ++count <= kMaxRoutesInvalidated;
  });
  if (!found_all) ++epoch_;
}

const Scheduler::Route& Scheduler::route_of(TopicId topic) {
  Route& route = routes_[topic];
  if (route.epoch == epoch_) return route;
  route.epoch = epoch_;
  route.audiences.clear();
  audiences_.match(topics_[topic].name,
                   [&route](Audience& audience) { route.audiences.push_back(&audience); });
  return route;
}

void Scheduler::offer(std::span<const Posting> postings) {
  if (audiences_.empty()) return;
  if (retirements_ != topics_.retirements()) {
    retirements_ = topics_.retirements();
    ++epoch_;
  }
  routes_.resize(topics_.size());
  absl::flat_hash_set<TopicId> crowded_topics;
  for (const Posting& posting : postings) {
    const Route& route = route_of(posting.topic);
    if (route.audiences.size() > kMaxAudiencesPerPosting) {
      crowded_topics.insert(posting.topic);
      continue;
    }
    for (Audience* audience : route.audiences) {
      audience->arrivals.add(posting);
      wake(*audience);
    }
  }
  // In the order of the postings and not of the set, so that a seeded run repeats.
  for (auto posting = postings.begin(); !crowded_topics.empty(); ++posting) {
    if (crowded_topics.erase(posting->topic) == 0) continue;
    for (Audience* audience : routes_[posting->topic].audiences) {
      audience->arrivals.skip_to(postings.back().offset + 1);
      wake(*audience);
    }
  }
}

void Scheduler::wake(Audience& audience) {
  if (audience.asleep_count == 0) return;
  audience.keeping_up.visits.append(audience.asleep);
  audience.asleep_count = 0;
  ++audience.wakings;
  add_to_rotation(audience.keeping_up, Pace::keeping_up);
}

void Scheduler::stop_sleeping(Attachment& attachment) {
  if (attachment.asleep_since == attachment.audience.wakings) {
    attachment.visit.place.unlink();
    --attachment.audience.asleep_count;
  }
  attachment.asleep_since = Attachment::kAwake;
}

void Scheduler::activate(Cursor& cursor) {
  Attachment& attachment = attached_.at(cursor.id());
  stop_sleeping(attachment);
  if (!attachment.visit.place.is_linked()) enqueue(attachment);
}

// A crowd stays in one queue. In two, its cursors would overtake each other, and so be sent shorter runs in
// more writes.
void Scheduler::enqueue(Attachment& attachment) {
  Cursor& cursor = attachment.visit.cursor;
  const bool is_with_crowd =
      attachment.audience.arrivals.readers >= kMinCrowd && cursor.backlog().is_within(kMaxLagInCrowd);
  const Pace pace = is_with_crowd ? Pace::keeping_up : cursor.pace;
  VisitQueue& queue = pace == Pace::behind ? attachment.audience.behind : attachment.audience.keeping_up;
  queue.visits.push_back(attachment.visit.place);
  add_to_rotation(queue, pace);
}

void Scheduler::resume(Session& session) {
  VisitQueue& queue = session.awaiting_credit;
  if (!queue.visits.empty()) add_to_rotation(queue, queue.visits.front().cursor.pace);
}

void Scheduler::resume_cores() {
  gates_.for_each_reopened([this](VisitQueue& queue, Pace pace) { add_to_rotation(queue, pace); });
}

void Scheduler::add_to_rotation(VisitQueue& queue, Pace pace) {
  if (!queue.place.is_linked()) (pace == Pace::behind ? behind_ : keeping_up_).push_back(queue.place);
}

Cursor* Scheduler::begin_visit(Pace pace, Instant now) {
  Line<VisitQueue>& rotation = pace == Pace::behind ? behind_ : keeping_up_;
  while (!rotation.empty()) {
    VisitQueue& queue = rotation.front();
    queue.place.unlink();
    if (queue.visits.empty()) continue;
    Visit& visit = queue.visits.front();
    // The session or core is full again, so the rest of its queue stays as it is until it is resumed.
    if (visit.held_member != nullptr && gates_.is_shut(queue)) continue;
    visit.place.unlink();
    if (!queue.visits.empty()) rotation.push_back(queue.place);
    if (visit.held_member != nullptr) visit.cursor.update(*visit.held_member, now);
    return &visit.cursor;
  }
  return nullptr;
}

void Scheduler::finish_visit(Cursor& cursor, bool was_cut_short) {
  Attachment& attachment = attached_.at(cursor.id());
  attachment.delay.set_no_later_than(cursor.next_deadline());
  stop_sleeping(attachment);
  attachment.visit.place.unlink();

  // A group's windows are small, so a moment's wait for its workers does not count as falling behind.
  const bool has_read_all = cursor.backlog().has_read_all();
  cursor.pace = !was_cut_short && (has_read_all || cursor.is_group()) ? Pace::keeping_up : Pace::behind;
  if (was_cut_short) return enqueue(attachment);
  // Whatever keeps it from reading on activates it again: an answer, credit or a timer.
  if (!has_read_all) return;

  Audience& audience = attachment.audience;
  audience.asleep.push_back(attachment.visit.place);
  attachment.asleep_since = audience.wakings;
  ++audience.asleep_count;
  if (audience.asleep_count == audience.arrivals.readers) audience.arrivals.clear();
}

void Scheduler::watch(Subscription& member) {
  if (!member.cursor.is_group()) return;
  auto& timer = member.ack_timer();
  if (!timer) timer.emplace(ack_timers_, &member);
  timer->set_no_later_than(member.deadline(member.cursor.policy()));
}

}  // namespace pssp::delivery
