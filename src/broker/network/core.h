#pragma once

#include <memory>

#include "broker/messages/core_links.h"
#include "broker/messages/storage_links.h"
#include "common/io/event_loop.h"

namespace pssp::network {

class Reactor;

// A network core (docs/cores.md). It is made, run and destroyed on its own thread, after that has been
// pinned.
class Core {
 public:
  // How long a client may hold memory that others need, without reading or sending, before it is evicted.
  static constexpr std::chrono::seconds kStallGrace{5};

  // Throws a Failure if the event loop cannot be set up.
  Core(size_t index, const io::LoopOptions& options, messages::CoreLinks& links, messages::CoreLink& storage,
       Duration stall_grace = kStallGrace);
  ~Core();

  // Returns once it has sent Stopped.
  void run();

 private:
  std::unique_ptr<Reactor> reactor_;
};

}  // namespace pssp::network
