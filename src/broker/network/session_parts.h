#pragma once

#include "broker/network/mqtt/workspace.h"
#include "broker/network/router.h"
#include "broker/network/tenants.h"
#include "broker/network/uploads.h"

namespace pssp::network {

// The parts of one core that need neither socket nor clock, and that its sessions are built from. This
// outlives the sessions.
struct SessionParts {
  // How many turns in a row fan-outs may be put off.
  static constexpr size_t kMostTurnsWithoutFanOuts = 3;

  SessionParts(size_t core, messages::MemoryBudget& budget, messages::Mesh& mesh, messages::CoreLink& link)
      : memory(budget), router(mesh, core, memory, counters, work), storage(link) {}

  // Sends the other threads what has been gathered for them, and learns how much memory they use.
  void flush() {
    memory.settle();
    storage.flush();
    router.flush();
  }

  // One stage of the turn. While memory is tight, what the senders have queued should leave before fan-outs
  // add to it. But their line may never empty, and publishers and other cores wait for the fan-outs.
  void advance_fan_outs(bool has_senders) {
    if (has_senders && memory.is_tight() && turns_without_fan_outs < kMostTurnsWithoutFanOuts) {
      ++turns_without_fan_outs;
      return;
    }
    turns_without_fan_outs = 0;
    work.begin_stage();
    router.advance_fan_outs();
  }

  // Lets the sessions go on whose obstacles have gone.
  void resume_waiting(Instant now) {
    work.begin_stage();
    router.add_postponed();
    tenants.wake_throttles(work, now);
    work.begin_stage();
    uploads.resume_relieved(work, now);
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
  MqttWorkspace mqtt{work};
  size_t turns_without_fan_outs = 0;
};

}  // namespace pssp::network
