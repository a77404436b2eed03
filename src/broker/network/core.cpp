#include "broker/network/core.h"

#include "broker/network/reactor.h"

namespace pssp::network {

Core::Core(size_t index, const io::LoopOptions& options, messages::CoreLinks& links,
           messages::CoreLink& storage, Duration stall_grace)
    : reactor_(std::make_unique<Reactor>(index, options, links, storage, stall_grace)) {}

Core::~Core() = default;

void Core::run() {
  reactor_->run();
}

}  // namespace pssp::network
