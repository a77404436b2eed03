#pragma once

#include <memory>
#include <span>
#include <vector>

#include "broker/persistence/delivery/exchange.h"

namespace pssp::delivery {

// Removes what is too much or too old. The transaction that deletes a message also records, for each cursor
// that was owed it, either a gap or a carried copy. Every method may throw StorageFull, and can then be
// called again.
class Retention {
 public:
  Retention(store::Store& store, Exchange& exchange, messages::StorageStats& stats)
      : store_(store), exchange_(exchange), stats_(stats) {}

  // What retention.max_bytes bounds.
  uint64_t bytes() const { return store_.log.bytes() + exchange_.cursors().carried_bytes(); }

  // Removes a few segments, as far as needed for `incoming_bytes` to fit. Returns whether more should follow.
  bool make_room(uint64_t incoming_bytes, Now now);
  // Whether the oldest segment had to stay, because a group is owed it and when_full is "refuse".
  bool is_blocked() const { return is_blocked_; }

  void seal_if_ripe(Now now);
  // Removes some of what has passed max_age. Returns whether more should follow.
  bool remove_old(Now now);
  // Deletes some of the cursors that have been idle for too long. Returns whether more should follow.
  bool remove_idle_cursors(Now now);

 private:
  enum class Cause { size, age };
  enum class Size { small, large, unknown };  // Of a backlog, against retention.carry_over_bytes.

  // What one cursor is owed of the messages that are about to go.
  struct Claim {
    Cursor* cursor = nullptr;
    std::shared_ptr<const std::vector<Posting>>
        postings;  // Those that match it; its filter's cursors share them.
    Amount owed;
    Amount unexpired;
    Offset last_unexpired = 0;
    Size size = Size::large;
    bool is_carried = false;

    void count(const Posting& posting, uint64_t unix_ms);
    store::Gap gap() const { return {unexpired.messages, last_unexpired}; }
  };

  bool remove_oldest_segment(Cause cause, Now now);
  std::vector<Claim> find_claims(const store::Segment& segment, Now now);
  void judge_backlogs(std::vector<Claim>& claims);
  void choose_carried(std::vector<Claim>& claims);
  void write_carried(store::Transaction& transaction, const Claim& claim, Now now);
  void write_loss(store::Transaction& transaction, const Claim& claim, Offset first, Offset end);
  bool remove_old_carried(uint64_t before_unix_us, Now now);

  const config::Retention& settings() const { return exchange_.config().retention; }

  store::Store& store_;
  Exchange& exchange_;
  messages::StorageStats& stats_;
  bool is_blocked_ = false;
  Instant next_attempt_while_blocked_;
};

}  // namespace pssp::delivery
