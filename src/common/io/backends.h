#pragma once

#include "common/io/event_loop.h"

// For EventLoop::create(). Both throw a Failure.
namespace pssp::io {

std::unique_ptr<EventLoop> make_uring_loop(const LoopOptions& options, Doorbell& doorbell);
std::unique_ptr<EventLoop> make_epoll_loop(const LoopOptions& options, Doorbell& doorbell);

}  // namespace pssp::io
