#pragma once

#include <absl/container/btree_set.h>
#include <absl/container/flat_hash_map.h>

#include <span>
#include <vector>

#include "broker/persistence/delivery/arrivals.h"
#include "broker/persistence/delivery/feed.h"
#include "broker/persistence/delivery/tally.h"
#include "broker/persistence/delivery/window_map.h"
#include "common/base/clock.h"
#include "common/base/lazy.h"

namespace pssp::delivery {

// What one cursor is owed, and which of it may go out next. It knows nothing of members or sessions.
// docs/delivery.md has a worked example.
//
// The *frontier* is how far the cursor has looked into the log: every matching message at or after it is owed
// and has not been touched. A message before the frontier is owed in one of two ways. Either it has an Entry,
// and is called *unsettled*, or it waits in its topic's *lane*. A lane records only the offset of the first
// message that waits, however many there are, and lets that one out when the topic may have another delivery.
class Backlog {
 public:
  // Past this many unsettled messages, or lanes, the frontier stands still.
  static constexpr size_t kMaxUnsettled = 65'536;

  enum class State : uint8_t {
    waiting,  // It may be sent, once its lane allows.
    delayed,  // Refused, with a delay that has not passed.
    in_flight,
    dead,      // Out of attempts, and owed until its dead letter is stored.
    leftover,  // No longer owed, but a copy is in flight and holds the lane.
  };

  // What a delivery that came back is held to account for.
  enum class Blame {
    none,
    refused,       // Its member named it. It is charged an attempt.
    failed_alone,  // Its member died or timed out while holding nothing else. It is charged an attempt.
    suspected,     // Its member died or timed out while holding others too. It is not charged.
    guessed,       // The same, but it is charged. That cannot make it a dead letter.
    rejected,      // Its member refused it for good. It is dead at once.
  };

  struct Entry {
    Posting posting;
    State state = State::waiting;
    bool was_sent = false;
    uint16_t failed_attempts = 0;
    store::Suspicion suspicion = store::Suspicion::none;
    bool is_rejected = false;
    Instant delayed_until;
  };

  Backlog(Feed& feed, const store::Progress& progress);

  // A change of policy releases every lane that is held.
  void set_policy(bool by_topic, uint32_t max_attempts, uint32_t max_inflight_per_topic = 1);

  // What has to be saved, apart from the gap and the forfeited ranges, which are the cursor's.
  store::Progress progress() const;

  // ---- New messages

  // Between these two calls the backlog reads new messages from `arrivals`, whenever it has kept up with
  // them.
  void follow(const Arrivals& arrivals);
  void stop_following();
  // Whether it has taken note of every matching message in the log.
  bool has_read_all() const { return read_to() == feed_.end(); }
  // Whether it reads from the arrivals, and has no more than `count` of them left to fetch.
  bool is_within(size_t count) const {
    return reads_arrivals() && arrivals_->since(scanned_to_).size() <= count;
  }
  // Whether more new messages wait than one read from the arrivals fetches.
  bool has_burst() const { return !is_within(kMinAhead); }

  // ---- Sending

  // The oldest message that may be sent beside others, valid until the next change. Null if there is none, or
  // if `budget` ran out while looking.
  const Entry* peek(Budget& budget);
  // The next few messages at the frontier, as far as they are known, so that their rows can be read ahead.
  std::span<const Posting> upcoming() const { return ahead_.view(); }
  // A suspect must be its member's only delivery. There are none unless attempts are limited.
  bool has_suspect() const { return !setbacks_->suspects.empty(); }
  const Entry* peek_suspect();

  // These three act on the message that was last peeked at.
  void send_next();
  void discard_next();
  // Nothing of that message's topic is offered until release_lane(). For by_topic only.
  void hold_next();
  void release_lane(TopicId topic);
  bool is_held(TopicId topic) const;
  // How many of the topic's deliveries are out. For by_topic only.
  uint32_t in_flight(TopicId topic) const;

  // ---- Answers. The first two end a copy that is in flight; an offset that is not known is ignored.

  // Returns whether the message was still owed.
  bool settle(Offset offset);
  void take_back(Offset offset, Blame blame, std::optional<Instant> delayed_until);
  // Settles a message whatever its state. A copy that is in flight becomes a leftover.
  bool write_off(Offset offset);

  // Makes waiting entries of what went out in an earlier run, up to and including `offset`. Not for by_topic.
  void list_sent_through(Offset offset, Budget& budget);
  // The entries that are still owed although an erasure covers them.
  std::vector<Posting> find_erased(Budget& budget) const;
  bool has_unsettled() const { return !unsettled_.empty(); }

  // When the first delay ends.
  Instant next_wake() const {
    return setbacks_->delayed.empty() ? kNever : setbacks_->delayed.begin()->first;
  }
  void wake(Instant now, Budget& budget);

  // The messages that are out of attempts.
  const absl::btree_set<Offset>& dead() const { return setbacks_->dead; }

  // ---- Questions

  // `posting` must match the filter.
  bool owes(const Posting& posting) const;
  const Entry* find(Offset offset) const;
  Offset frontier() const;
  // No message before this offset is owed.
  Offset floor() const;

  // Counts more of what is owed and has not lapsed, carrying on from the call before. Returns whether
  // measured() is now all of it.
  bool measure(Budget& budget, uint64_t enough_bytes = UINT64_MAX);
  Amount measured() const { return tally_->amount(); }
  // The lapsed messages that it passed on the way, and that the cursor has yet to put in a gap.
  uint64_t measured_losses() const { return tally_->losses(); }
  // Of what measure() counts. Null if there is nothing, or nothing was found within the budget.
  std::optional<Offset> oldest(Budget& budget);

  // ---- Changes from outside

  // The messages in `range` are no longer owed. `owed` is how much of them was, if that is known. The stretch
  // from `empty_from` up to the range has nothing more to be read.
  void forget(OffsetRange range, Offset empty_from, std::optional<Amount> owed);
  // The feed has begun to leave out the messages that are being withdrawn.
  void forget_withdrawn();
  // A settled message is owed again, with no attempts against it.
  void revive(const Posting& posting);
  // Owes everything from `offset`, and nothing else. The copies in flight are no longer known.
  void restart_at(Offset offset);

 private:
  // How many postings one search of the log fetches. The cursors of one filter divide the larger number among
  // them, since each keeps its own copy. A lane, and a read from Arrivals, fetch the smaller.
  static constexpr size_t kMaxAhead = 1024;
  static constexpr size_t kMinAhead = 32;

  // Postings in order, taken from the front. It holds no memory worth naming while empty.
  class Queue {
   public:
    bool empty() const { return first_ == items_.size(); }
    size_t size() const { return items_.size() - first_; }
    const Posting& front() const { return items_[first_]; }
    std::span<const Posting> view() const { return std::span(items_).subspan(first_); }
    Posting pop();
    void erase(Offset first, Offset end) {
      erase_if([=](const Posting& posting) { return posting.offset >= first && posting.offset < end; });
    }
    template <typename Predicate>
    void erase_if(Predicate predicate) {
      items_.erase(items_.begin(), items_.begin() + std::exchange(first_, 0));
      std::erase_if(items_, predicate);
    }
    // For filling an empty queue.
    std::vector<Posting>& storage() { return items_; }

   private:
    std::vector<Posting> items_;
    size_t first_ = 0;
  };

  // One topic that has a delivery out or a message waiting.
  struct Lane {
    uint32_t in_flight = 0;  // Leftovers included.
    bool is_held = false;
    bool is_free = false;            // It is in free_lanes_.
    absl::btree_set<Offset> unsent;  // The topic's other entries. Only the first may be sent.
    // Where the topic's messages go on in the log, if any that have not been fetched lie before the frontier.
    std::optional<Offset> unread_from;
    Queue read_ahead;  // Those that have been fetched.

    // The first message that waits without an entry.
    std::optional<Offset> next() const {
      return read_ahead.empty() ? unread_from : read_ahead.front().offset;
    }
  };

  // The entries that have failed in a way which keeps them from being sent like the rest.
  struct Setbacks {
    absl::btree_set<Offset> suspects;  // Their lanes allow them to be sent, but they must go alone.
    absl::btree_set<std::pair<Instant, Offset>> delayed;
    absl::btree_set<Offset> dead;
  };

  using Entries = WindowMap<Entry>;

  bool reads_arrivals() const { return is_following_ && arrivals_->covers(scanned_to_); }
  Offset read_to() const;
  void fall_back_to_log();
  bool read_ahead(Budget& budget);

  Lane* find_lane(TopicId topic);
  bool has_room(const Lane& lane) const { return !lane.is_held && lane.in_flight < max_inflight_per_topic_; }
  bool has_queued_lane() const;
  template <typename Visitor>
  void edit_each_lane(Visitor visit) {
    if (lanes_->empty()) return;
    for (auto& [topic, lane] : lanes_.edit()) visit(lane);
  }
  bool advance_lanes(Budget& budget);
  void read_lane(TopicId topic, Lane& lane, Budget& budget);
  void review_lane(TopicId topic, Lane& lane);

  bool must_go_alone(const Entry& entry) const {
    return max_attempts_ != 0 && entry.suspicion != store::Suspicion::none;
  }
  Entry& put(const Entry& entry) { return unsettled_.put(entry.posting.offset, entry); }
  Entry& add_fresh_entry();
  void relist_all();
  void requeue(Entry& entry, std::optional<Instant> delayed_until = std::nullopt);
  absl::btree_set<Offset>& list_for_waiting(const Entry& entry) {
    return must_go_alone(entry) ? setbacks_.edit().suspects : waiting_;
  }
  void list(const Entry& entry);
  void unlist(const Entry& entry);
  void remove(Entries::iterator entry);
  void note_settled(const Posting& posting);

  void trim_lanes();

  Tally::Item item_of(const Posting& posting) const;
  void begin_count();
  void drop_count();
  void count_from_memory(Offset known_to, Budget& budget);
  void count_from_log(Budget& budget);

  Feed& feed_;
  uint32_t max_attempts_ = 0;
  uint32_t max_inflight_per_topic_ = 1;
  bool by_topic_ = false;

  bool is_following_ = false;  // A search has reached the end of the log, so arrivals_ can take over.
  const Arrivals* arrivals_ = nullptr;
  Queue ahead_;        // Postings that have been fetched, from the frontier on.
  Offset scanned_to_;  // Where fetching goes on.
  Entry fresh_;        // What peek() returns for the front of ahead_.
  Entry* peeked_ = nullptr;

  Offset sent_before_;    // As it was loaded: what is owed before it went out in an earlier run.
  Offset all_owed_from_;  // Nothing from here on has been settled.

  Entries unsettled_;
  absl::btree_set<Offset> waiting_;  // The waiting entries that their lanes allow to be sent beside others.
  // A fleet has a cursor for each device, and those seldom need any of the lazy members.
  Lazy<Setbacks> setbacks_;
  Lazy<absl::flat_hash_map<TopicId, Lane>> lanes_;
  Lazy<std::vector<TopicId>> free_lanes_;  // Lanes that may let their next message out.

  Lazy<Tally> tally_;  // What is owed before measured_to_.
  Offset measured_to_ = 0;
  bool is_counting_ = false;  // The last measure() ran out of budget.
  uint32_t tally_epoch_ = 0;  // Lifetimes::epoch() when the count was begun.
  Offset lapsed_before_ = 0;  // Whatever is owed before this has lapsed.
};

}  // namespace pssp::delivery
