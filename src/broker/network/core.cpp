#include "broker/network/core.h"

#include "broker/network/reactor.h"

namespace pssp::core {

Core::Core(size_t index, const io::LoopOptions& options, CoreLinks& links, channel::CoreLink& storage)
    : reactor_(std::make_unique<Reactor>(index, options, links, storage)) {}

Core::~Core() = default;

void Core::run() {
  reactor_->run();
}

}  // namespace pssp::core
