#pragma once

#include "broker/messages/memory_budget.h"
#include "broker/network/publish_queue.h"
#include "broker/network/waiting_room.h"

namespace pssp::network {

// Admits the large frames that one core is receiving. Each gets room for all of itself before the rest of it
// is read, so frames that have begun never wait for each other.
//
// A frame first claims its size from its principal's Share, and only then joins the line that all principals
// have in common. So one principal can fill neither the room nor that line.
class Uploads {
 public:
  // A frame up to this size needs no admission: one read can bring as much.
  static constexpr size_t kSmallFrameBytes = 64 * kKiB;

  // One principal's large frames on this core. It outlives the use of their Rooms.
  class Share {
   public:
    // Where sessions wait for Obstacle::own_uploads.
    io::Line<Waiter>& line() { return line_; }

   private:
    friend class Uploads;

    size_t claimed_bytes_ = 0;  // Of the frames that are admitted, or in the common line.
    io::Line<Waiter> line_;
    io::Line<Share>::Place place_;  // Among the relieved.
  };

  // One session's room for one frame at a time, until this is reset or destroyed.
  class Room {
   public:
    explicit Room(Uploads& uploads) : uploads_(uploads) {}
    Room(const Room&) = delete;
    Room& operator=(const Room&) = delete;
    ~Room() { reset(); }

    // Takes the room, or returns what `session` has to wait for before it asks again about the same frame.
    // The session charges the memory itself.
    Obstacle ask_for(size_t frame_bytes, Share& share, const Waiter& session);
    void reset() {
      if (state_ != State::unused) give_back();
    }
    bool is_held() const { return state_ == State::held; }

   private:
    enum class State : uint8_t { unused, wanted, claimed, held };

    void give_back();

    Uploads& uploads_;
    Share* share_ = nullptr;  // Meaningless while it is unused.
    uint32_t bytes_ = 0;
    State state_ = State::unused;
  };

  // `line` is where sessions wait for Obstacle::upload.
  Uploads(const messages::MemoryAccount& memory, const PublishQueue& publishes, const io::Line<Waiter>& line)
      : memory_(memory), publishes_(publishes), line_(line) {}

  // These count the sessions with an upload that the persistence thread has yet to answer.
  void add_unanswered() { ++unanswered_; }
  void remove_unanswered() { --unanswered_; }

  // One stage of the turn: resumes those who wait for their own principal's frames, where one has ended.
  void resume_relieved(WorkBudget& work, Instant now);
  bool has_relieved() const { return !relieved_.empty(); }

  // Whether a frame waits, in either kind of line.
  bool has_waiters() const { return waiting_ > 0; }

 private:
  bool may_claim(const Share& share, size_t frame_bytes) const;
  bool has_room_for(size_t frame_bytes) const;

  const messages::MemoryAccount& memory_;
  const PublishQueue& publishes_;
  const io::Line<Waiter>& line_;
  io::Line<Share> relieved_;  // Those that have waiters, and have been given back a claim.
  size_t admitted_bytes_ = 0;
  size_t unanswered_ = 0;
  size_t waiting_ = 0;  // Rooms that have been asked for and are not yet held.
};

}  // namespace pssp::network
