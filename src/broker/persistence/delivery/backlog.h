#pragma once

#include <absl/container/btree_map.h>
#include <absl/container/btree_set.h>
#include <absl/container/flat_hash_map.h>

#include <span>
#include <vector>

#include "broker/persistence/delivery/feed.h"
#include "common/base/clock.h"

namespace pssp::delivery {

struct Amount {
  uint64_t messages = 0;
  uint64_t bytes = 0;

  void add(const Posting& posting) {
    ++messages;
    bytes += posting.bytes;
  }
};

// What one cursor is owed, and which of it may go out next. It knows nothing of subscribers.
//
// Every matching message at or after the frontier is owed and untouched. Behind the frontier, a message is
// owed only if it is unsettled, or is queued in its topic's lane. A lane is one offset, however many messages
// wait in it, and lets the next one out when the one before is settled.
class Backlog {
 public:
  // Past this many unsettled messages, or lanes, the frontier stands still.
  static constexpr size_t kMaxUnsettled = 65'536;

  enum class State : uint8_t {
    waiting,
    delayed,
    in_flight,
    dead,      // Out of attempts, and owed until its dead letter is stored.
    leftover,  // No longer owed, but a copy is in flight and holds the lane.
  };

  struct Entry {
    Posting posting;
    State state = State::waiting;
    bool was_sent = false;
    uint16_t failed_attempts = 0;
    Instant delayed_until;
  };

  Backlog(Feed& feed, const store::Progress& progress);

  void set_policy(bool by_topic, uint32_t max_attempts);

  // Without the gap and the carried bytes, which are the cursor's.
  store::Progress progress() const;

  // ---- New messages

  // A matching message was just committed. Every one must be offered, in order, until stop_following().
  void offer(const Posting& posting) {
    if (!is_following_) return;
    if (ahead_.size() < kMaxAhead) return ahead_.push(posting);
    is_following_ = false;
    scanned_to_ = posting.offset;
  }
  void stop_following();

  // ---- Sending

  // The oldest message that may be sent, valid until the next change. Null if there is none, or if `budget`
  // ran out while looking.
  const Entry* peek(Budget& budget);
  // These act on what peek() returned.
  void send_next();
  void discard_next();

  // ---- Answers. The first two end a copy that is in flight; an offset that is not known is ignored.

  // Returns whether it was still owed.
  bool settle(Offset offset);
  void take_back(Offset offset, bool failed, std::optional<Instant> delayed_until);
  // Settles a message whatever its state. A copy that is in flight becomes a leftover.
  bool write_off(Offset offset);

  Instant next_wake() const { return delayed_.empty() ? kNever : delayed_.begin()->first; }
  void wake(Instant now);

  const absl::btree_set<Offset>& dead() const { return dead_; }

  // ---- Questions

  // `posting` matches the filter.
  bool owes(const Posting& posting) const;
  const Entry* find(Offset offset) const;
  Offset frontier() const;
  // Nothing before it is owed.
  Offset floor() const;

  // Counts more of what is owed, carrying on from the call before. Returns whether measured() is now all of
  // it.
  bool measure(Budget& budget, uint64_t enough_bytes = UINT64_MAX);
  Amount measured() const { return measured_; }
  // Null if nothing is owed, or nothing was found within the budget.
  std::optional<Offset> oldest(Budget& budget);

  // ---- Changes from outside

  // Retention removed the messages in [first, end), of which `owed` were owed.
  void forget(Offset first, Offset end, Amount owed);
  // Owes everything from `offset`, and nothing else. The copies in flight are no longer known.
  void restart_at(Offset offset);

 private:
  static constexpr size_t kMaxAhead = 1024;
  static constexpr size_t kLaneReadAhead = 32;

  // Postings in order, taken from the front. It holds no memory worth naming while empty.
  class Queue {
   public:
    bool empty() const { return first_ == items_.size(); }
    size_t size() const { return items_.size() - first_; }
    const Posting& front() const { return items_[first_]; }
    std::span<const Posting> view() const { return std::span(items_).subspan(first_); }
    void push(const Posting& posting) { items_.push_back(posting); }
    Posting pop();
    void erase(Offset first, Offset end);
    // For filling an empty queue.
    std::vector<Posting>& storage() { return items_; }

   private:
    std::vector<Posting> items_;
    size_t first_ = 0;
  };

  struct Lane {
    uint32_t holders = 0;  // The topic's entries in unsettled_. More than one only after a change of policy.
    Offset unread_from = 0;  // Where the topic's messages go on in the log, behind the frontier; 0 for none.
    Queue read_ahead;

    Offset next() const { return read_ahead.empty() ? unread_from : read_ahead.front().offset; }
  };

  using Entries = absl::btree_map<Offset, Entry>;

  bool has_queued_lane() const;
  bool advance_lanes(Budget& budget);
  void read_lane(TopicId topic, Lane& lane, Budget& budget);
  bool read_ahead(Budget& budget);
  Entry& take_next();
  void requeue(Entry& entry);
  void unlist(const Entry& entry);
  void remove(Entries::iterator entry);
  void note_settled(const Posting& posting);

  Feed& feed_;
  bool by_topic_ = false;
  uint32_t max_attempts_ = 0;

  Queue ahead_;  // Starts at the frontier.
  Offset scanned_to_;
  bool is_following_ = false;  // ahead_ reaches the end of the log, and scanned_to_ is not kept up.
  Entry fresh_;                // What peek() returns for the front of ahead_.

  Offset sent_before_;    // As it was loaded: what is owed before it went out in an earlier run.
  Offset all_owed_from_;  // Nothing from here on has been settled.

  Entries unsettled_;
  absl::btree_set<Offset> waiting_;
  absl::btree_set<std::pair<Instant, Offset>> delayed_;
  absl::btree_set<Offset> dead_;
  absl::flat_hash_map<TopicId, Lane> lanes_;
  std::vector<TopicId> free_lanes_;  // Without a holder, but with more to send.

  Amount measured_;  // What is owed before measured_to_.
  Offset measured_to_ = 0;
};

}  // namespace pssp::delivery
