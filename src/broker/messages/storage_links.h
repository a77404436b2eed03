#pragma once

#include <memory>
#include <vector>

#include "broker/messages/control_messages.h"
#include "broker/messages/core_messages.h"
#include "broker/messages/storage_stats.h"
#include "common/io/pipe.h"

namespace pssp::messages {

// The pipes between one network core and the persistence thread.
//
// A core sends a turn's commands before its publishes, and the persistence thread applies each session's in
// that order. While either pipe is backed up, the core stops reading the sockets that feed it.
//
// The answers to publishes have a pipe of their own, so that a flood of deliveries cannot delay them. While
// `answers` is backed up, the persistence thread takes no publishes from this core, and while `events` is, it
// makes no deliveries to it. An answer is in its pipe before any event that followed it, such as Released, so
// the core drains `answers` after it has taken a batch of events and before it handles that batch.
struct CoreLink {
  CoreLink(io::Doorbell& core, io::Doorbell& persistence)
      : commands(256, core, persistence),
        publishes(1024, core, persistence),
        answers(64, persistence, core),
        events(8, persistence, core) {}

  io::Pipe<CommandBatch> commands;
  io::Pipe<PublishBatch> publishes;
  io::Pipe<EventBatch> answers;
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
