#pragma once

#include "broker/network/router.h"
#include "broker/network/tenants.h"
#include "broker/network/uploads.h"

namespace pssp::network {

// The parts of one core that need neither socket nor clock, and that its sessions are built from. A session's
// constructor gives each of its own parts the few that it uses. This outlives the sessions.
struct SessionParts {
  SessionParts(size_t core, messages::MemoryBudget& budget, messages::Mesh& mesh, messages::CoreLink& link)
      : memory(budget), router(mesh, core, memory, counters, work), storage(link) {}

  // Sends the other threads what has been gathered for them, and learns how much memory they use.
  void flush() {
    memory.settle();
    storage.flush();
    router.flush();
  }

  // Lets the sessions go on whose obstacles have gone.
  void resume_waiting(Instant now) {
    work.begin_stage();
    tenants.wake_throttles(work, now);
    waiting_room.serve(work, now);
  }

  messages::MemoryAccount memory;
  messages::Counters counters;
  WorkBudget work;
  io::BufferPool input_buffers;
  SendQueue::Common send_queues{memory, counters, work};
  Router router;
  StorageFeed storage;
  PublishQueue publishes{storage, work};
  WaitingRoom waiting_room;
  Uploads uploads{memory, publishes, *waiting_room.line_for(Obstacle::upload)};
  Tenants tenants;
};

}  // namespace pssp::network
