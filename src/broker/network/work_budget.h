#pragma once

#include <cstdint>

#include "common/base/bytes.h"

namespace pssp::network {

// Keeps a core's turn short. A turn has stages, such as reading the sockets and taking the persistence
// thread's events. Each starts with a fresh budget and leaves the rest of its work for the next turn, so a
// flood in one stage holds up the others by about a millisecond.
//
// Work is counted in bytes to be sealed and sent. Other steps cost the bytes that would take about as long.
class WorkBudget {
 public:
  static constexpr size_t kStageBytes = kMiB;
  // A step that has begun may go this far, which saves breaking off in the middle of ordinary input.
  static constexpr size_t kOverdrawnBytes = 3 * kStageBytes;
  // How many connections one stage may give messages that leave in this very turn. The others have to queue.
  static constexpr size_t kStageSockets = 256;

  static constexpr size_t kFrameCost = 64;   // Handling one small frame, in or out.
  static constexpr size_t kVisitCost = 256;  // Going to a subscription or session that is not in the cache.
  static constexpr size_t kJsonCost = 2 * kKiB;  // Parsing or writing a JSON frame.
  static constexpr size_t kSendCost = 4 * kKiB;  // One more write to a socket.

  // For frames that are only parsed and copied, which is much quicker than sealing and sending them.
  static constexpr size_t cost_of_frames(size_t count, size_t bytes) {
    return (count * kFrameCost) + (bytes / 8);
  }

  void begin_turn() {
    ++turn_;
    earlier_stages_bytes_ = spent_bytes_ = sockets_ = 0;
  }
  void begin_stage() {
    earlier_stages_bytes_ += spent_bytes_;
    spent_bytes_ = sockets_ = 0;
  }
  size_t spent_in_turn() const { return earlier_stages_bytes_ + spent_bytes_; }
  // Numbers the turns.
  uint64_t turn() const { return turn_; }

  void spend(size_t bytes) { spent_bytes_ += bytes; }
  // No further step should begin.
  bool is_spent() const { return spent_bytes_ >= kStageBytes; }
  // Even a step that has begun should stop.
  bool is_overdrawn() const { return spent_bytes_ >= kOverdrawnBytes; }
  bool affords(size_t bytes) const { return spent_bytes_ + bytes <= kOverdrawnBytes; }

  // Takes one of the stage's sockets, if one is left.
  bool take_socket() {
    if (sockets_ == kStageSockets || is_overdrawn()) return false;
    ++sockets_;
    return true;
  }

 private:
  uint64_t turn_ = 0;
  size_t earlier_stages_bytes_ = 0;
  size_t spent_bytes_ = 0;
  size_t sockets_ = 0;
};

}  // namespace pssp::network
