#pragma once

#include <optional>
#include <set>

#include "push_gateway/postgres.h"
#include "push_gateway/settings.h"

namespace pssp::push_gateway {

// Fixed windows that all replicas share.
struct Quota {
  uint64_t limit = 0;
  Seconds window{};

  // Takes one unit for each key, repeats included. For each it returns 0 if that was within the limit, and
  // otherwise the seconds until the window ends. Nothing is refunded.
  std::vector<uint64_t> charge(Connection& connection, const std::vector<std::string>& keys,
                               uint64_t now) const;
  // Those of `keys` that have nothing left in their window. It takes nothing.
  std::set<std::string> used_up(Connection& connection, const std::vector<std::string>& keys,
                                uint64_t now) const;
};

}  // namespace pssp::push_gateway
