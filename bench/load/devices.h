#pragma once

#include <vector>

#include "bench/load/client.h"

namespace pssp::bench {

// The first `count` credentials in --devices, or none without that option. Throws a Failure if it has fewer.
std::vector<Credentials> read_devices(const Options& options, size_t count);

}  // namespace pssp::bench
