#pragma once

#include "broker/messages/memory_budget.h"
#include "broker/network/publish_queue.h"
#include "broker/network/waiting_room.h"

namespace pssp::network {

// Admits the large frames that one core is receiving. Each gets room for all of itself before the rest of it
// is read, so frames that have begun never wait for each other.
class Uploads {
 public:
  // A frame up to this size needs no admission: one read can bring as much.
  static constexpr size_t kSmallFrameBytes = 64 * kKiB;

  // The room for one frame, until this is reset or destroyed.
  class Room {
   public:
    Room() = default;
    Room(const Room&) = delete;
    Room& operator=(const Room&) = delete;
    ~Room() { reset(); }

    void reset() {
      if (uploads_ != nullptr) uploads_->admitted_bytes_ -= bytes_;
      uploads_ = nullptr;
    }
    bool is_held() const { return uploads_ != nullptr; }

   private:
    friend class Uploads;

    Uploads* uploads_ = nullptr;
    size_t bytes_ = 0;
  };

  // `line` is where sessions wait for Obstacle::upload.
  Uploads(const messages::MemoryAccount& memory, const PublishQueue& publishes, const io::Line<Waiter>& line)
      : memory_(memory), publishes_(publishes), line_(line) {}

  // Gives `session` its room, or returns false if it has to wait. The session charges the memory itself.
  bool admit(const Waiter& session, size_t frame_bytes, Room& room) {
    if (!line_.has_nobody_ahead_of(session) || !has_room_for(frame_bytes)) return false;
    admitted_bytes_ += frame_bytes;
    room.uploads_ = this;
    room.bytes_ = frame_bytes;
    return true;
  }

  bool has_waiters() const { return !line_.empty(); }

 private:
  // Beyond what is spare, uploads and unanswered publishes always have a quarter of the budget, and room for
  // one frame. Both end by themselves, so an upload never waits for memory that a subscriber holds.
  bool has_room_for(size_t frame_bytes) const {
    const size_t under_way = admitted_bytes_ + publishes_.unanswered().bytes;
    return frame_bytes <= memory_.spare_bytes() || under_way < kSmallFrameBytes ||
           under_way + frame_bytes <= memory_.core_share_bytes() / 4;
  }

  const messages::MemoryAccount& memory_;
  const PublishQueue& publishes_;
  const io::Line<Waiter>& line_;
  size_t admitted_bytes_ = 0;
};

}  // namespace pssp::network
