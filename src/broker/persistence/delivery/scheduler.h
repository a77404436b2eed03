#pragma once

#include <absl/container/inlined_vector.h>
#include <absl/container/node_hash_map.h>

#include <span>

#include "broker/persistence/delivery/cursor.h"
#include "broker/routing/filter_tree.h"
#include "common/io/timer_queue.h"

namespace pssp::delivery {

// Knows which cursors have something to do, and in which order they do it (docs/delivery.md). Only a cursor
// with a member is attached, so a publish costs nothing for each device that is offline.
//
// Cursors that keep up and cursors that are behind are served apart, so that the first kind never queues
// behind the second. Within each kind the scheduler rotates over the VisitQueues.
class Scheduler {
 public:
  // Both outlive this.
  Scheduler(const store::TopicTable& topics, Gates& gates) : topics_(topics), gates_(gates) {}

  // A cursor is attached from its first member to its last.
  void attach(Cursor& cursor);
  void detach(Cursor& cursor);

  // ---- What gives a cursor something to do

  // Straight after their commit. The cost follows the postings and their filters, not the cursors.
  void offer(std::span<const Posting> postings);
  // An attached cursor may have something to send.
  void activate(Cursor& cursor);
  // The session has been given credit.
  void resume(Session& session);
  // Lets the members through that wait for a core which has room again.
  void resume_cores();

  // ---- Visits

  bool has_visits() const { return !keeping_up_.empty() || !behind_.empty(); }
  // The next cursor to visit, or null. finish_visit() must follow.
  Cursor* begin_visit(Pace pace, Instant now);
  // With `was_cut_short`, the cursor used up its share of the budget, and is visited again.
  void finish_visit(Cursor& cursor, bool was_cut_short);

  // ---- Timers. One that is put off is left as it is and falls due for nothing, so an answer costs no
  // update.

  // Makes sure that a member of a group falls due no later than its oldest delivery times out.
  void watch(Subscription& member);
  Instant next_deadline() const { return std::min(ack_timers_.next_deadline(), delays_.next_deadline()); }
  Subscription* take_due_member(Instant now) { return ack_timers_.take_due(now).value_or(nullptr); }
  Cursor* take_due_cursor(Instant now) { return delays_.take_due(now).value_or(nullptr); }

 private:
  // The attached cursors of one filter.
  struct Audience {
    Arrivals arrivals;
    Line<Visit> asleep;  // They have read all of `arrivals`, and the next one wakes them.
    size_t asleep_count = 0;
    uint64_t wakings = 0;  // How often `asleep` has been woken.
    VisitQueue keeping_up;
    VisitQueue behind;
  };

  struct Attachment {
    static constexpr uint64_t kAwake = UINT64_MAX;

    Attachment(Cursor& cursor, Audience& audience, io::TimerQueue<Cursor*>& delays)
        : visit{cursor}, audience(audience), delay(delays, &cursor) {}

    Visit visit;
    Audience& audience;
    // Audience::wakings when it fell asleep. All sleepers are woken in one step, which cannot tell each.
    uint64_t asleep_since = kAwake;
    io::Timer<Cursor*> delay;
  };

  // The audiences of one topic, as of `epoch`.
  struct Route {
    uint64_t epoch = 0;
    absl::InlinedVector<Audience*, 2> audiences;
  };

  const Route& route_of(TopicId topic);
  void invalidate_routes(std::string_view filter);
  void wake(Audience& audience);
  static void stop_sleeping(Attachment& attachment);
  void enqueue(Attachment& attachment);
  void add_to_rotation(VisitQueue& queue, Pace pace);

  const store::TopicTable& topics_;
  Gates& gates_;
  io::TimerQueue<Subscription*> ack_timers_;
  io::TimerQueue<Cursor*> delays_;
  routing::FilterTree<Audience> audiences_;
  absl::node_hash_map<store::CursorId, Attachment> attached_;
  std::vector<Route> routes_;  // By topic.
  uint64_t epoch_ = 1;         // Rises when a filter that may match many topics comes or goes.
  uint64_t retirements_ = 0;   // TopicTable::retirements() as of `epoch_`, which also rises with that.
  Line<VisitQueue> keeping_up_;
  Line<VisitQueue> behind_;
};

}  // namespace pssp::delivery
