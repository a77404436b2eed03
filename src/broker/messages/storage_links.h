#pragma once

#include <memory>
#include <vector>

#include "broker/messages/control_messages.h"
#include "broker/messages/core_messages.h"
#include "broker/messages/storage_stats.h"
#include "common/io/pipe.h"

namespace pssp::messages {

// Between one network core and the persistence thread. A core sends a turn's commands before its publishes,
// and the persistence thread applies them in that order. While either pipe is backed up, the core stops
// reading the sockets that feed it; while `events` is, the persistence thread takes no publishes from this
// core.
struct CoreLink {
  CoreLink(io::Doorbell& core, io::Doorbell& persistence)
      : commands(256, core, persistence), publishes(64, core, persistence), events(64, persistence, core) {}

  io::Pipe<CommandBatch> commands;
  io::Pipe<PublishBatch> publishes;
  io::Pipe<EventBatch> events;
};

// Every pipe that ends at the persistence thread. It outlives the threads.
struct StorageLinks {
  // The doorbells outlive this.
  StorageLinks(io::Doorbell& control, const std::vector<io::Doorbell*>& core_doorbells)
      : requests(1024, control, doorbell), replies(1024, doorbell, control), stats(2, doorbell, control) {
    for (io::Doorbell* core : core_doorbells) cores.push_back(std::make_unique<CoreLink>(*core, doorbell));
  }

  io::Doorbell doorbell;  // The persistence thread's.
  io::Pipe<ControlRequest> requests;
  io::Pipe<ControlReply> replies;
  io::Pipe<StorageStats> stats;
  std::vector<std::unique_ptr<CoreLink>> cores;
};

}  // namespace pssp::messages
