#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "broker/network/work_budget.h"
#include "common/base/clock.h"
#include "common/io/line.h"

namespace pssp::network {

// What a session's next frame waits for. Its socket is not read meanwhile.
enum class Obstacle : uint8_t {
  // For these, sessions wait in the WaitingRoom.
  work,      // The next turn's work budget.
  commands,  // Room in the pipe of commands to the persistence thread.
  mesh,      // The other cores: room in the pipes to them, or their catching up.
  fan_out,   // Its last QoS 0 messages to reach all their subscriptions.
  upload,    // Memory for a large frame.
  // For this, they wait in their principal's Throttle.
  rate,
  // For this, in their principal's Uploads::Share.
  own_uploads,  // The end of a large frame on another of the principal's connections.
  // These end with an event of the session's own.
  answers,   // The persistence thread's answers to what the session has sent.
  client,    // The client, which has to read its replies.
  greeting,  // The persistence thread's word that the CONNACK may be sent.
  none,
};

inline bool ends_with_own_event(Obstacle obstacle) {
  return obstacle >= Obstacle::answers && obstacle != Obstacle::none;
}

// A session, as those see it for whom it waits.
class Waiter {
 public:
  // Tries the next frame again. Returns false if that still meets the same obstacle, in which case the waiter
  // keeps its place. Otherwise it has left the line, or gone to the back.
  virtual bool resume(Instant now) = 0;

 protected:
  ~Waiter() = default;
};

// A line for each obstacle that sessions share. Only the first of a line is tried, so a turn costs the same
// however many wait.
class WaitingRoom {
 public:
  // Null for an obstacle that has no line here.
  io::Line<Waiter>* line_for(Obstacle obstacle) {
    const auto index = static_cast<size_t>(obstacle);
    return index < lines_.size() ? &lines_[index] : nullptr;
  }

  bool empty() const {
    return std::all_of(lines_.begin(), lines_.end(),
                       [](const io::Line<Waiter>& line) { return line.empty(); });
  }

  // Resumes those who can go on. Each line is a stage of the turn.
  void serve(WorkBudget& work, Instant now) {
    for (io::Line<Waiter>& line : lines_) {
      work.begin_stage();
      while (!line.empty() && !work.is_spent() && line.front().resume(now)) work.spend(WorkBudget::kSendCost);
    }
  }

 private:
  std::array<io::Line<Waiter>, static_cast<size_t>(Obstacle::upload) + 1> lines_;
};

}  // namespace pssp::network
