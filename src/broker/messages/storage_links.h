#pragma once

#include <memory>
#include <vector>

#include "broker/messages/control_messages.h"
#include "broker/messages/core_messages.h"
#include "common/io/pipe.h"
#include "broker/messages/storage_stats.h"

namespace pssp::channel {

// Between one network core and the persistence thread. A core sends a turn's commands before its publishes,
// and the persistence thread applies them in that order. While either pipe is backed up, the core stops
// reading the sockets that feed it; while `events` is, the persistence thread takes no publishes from this
// core.
struct CoreLink {
  CoreLink(Doorbell& core, Doorbell& persistence)
      : commands(256, core, persistence), publishes(64, core, persistence), events(64, persistence, core) {}

  Pipe<CommandBatch> commands;
  Pipe<PublishBatch> publishes;
  Pipe<EventBatch> events;
};

// Every pipe that ends at the persistence thread. It outlives the threads.
struct StorageLinks {
  // The doorbells outlive this.
  StorageLinks(Doorbell& control, const std::vector<Doorbell*>& core_doorbells)
      : requests(1024, control, doorbell), replies(1024, doorbell, control), stats(2, doorbell, control) {
    for (Doorbell* core : core_doorbells) cores.push_back(std::make_unique<CoreLink>(*core, doorbell));
  }

  Doorbell doorbell;  // The persistence thread's.
  Pipe<ControlRequest> requests;
  Pipe<ControlReply> replies;
  Pipe<StorageStats> stats;
  std::vector<std::unique_ptr<CoreLink>> cores;
};

}  // namespace pssp::channel
