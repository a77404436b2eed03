#pragma once

#include <memory>

namespace pssp::push_gateway {

template <auto Free>
struct CallFree {
  void operator()(auto* pointer) const { Free(pointer); }
};

// Owns what a C library made, and hands it to `Free` in the end.
template <typename T, auto Free>
using Handle = std::unique_ptr<T, CallFree<Free>>;

}  // namespace pssp::push_gateway
