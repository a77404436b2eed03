#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory>

#include "common/base/address.h"

namespace pssp::control {

// How many connections each source address has open, for limits.connections_per_address. The IPv6 addresses
// of one /64 network count as one address, since a single host may use any of them.
class AddressCounts {
  using Key = uint64_t;  // An IPv6 network, or an IPv4 address.

 public:
  struct Release {
    Key key;
    void operator()(AddressCounts* counts) const;
  };
  // One connection's part of its address's count, until it is destroyed. It must not outlive the counts.
  using Place = std::unique_ptr<AddressCounts, Release>;

  // Null if `from` has `limit` places already. A limit of 0 is none.
  Place take_place(const SocketAddress& from, uint32_t limit);

 private:
  absl::flat_hash_map<Key, uint32_t> counts_;
};

}  // namespace pssp::control
