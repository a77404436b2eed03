#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "simulation/faulty_disk.h"

namespace pssp::test {

struct Scenario {
  uint64_t seed = 0;
  int turns = 250;
  bool has_random_faults = true;
  std::optional<uint64_t> max_bytes;  // By default the seed chooses.
  // A fault at one write or sync, counted from the end of the set-up.
  std::optional<std::pair<FaultyDisk::Fault, uint64_t>> single_fault;
};

// What a run went through, so that a test can tell that it was no idle one.
struct Coverage {
  uint64_t disk_operations = 0;
  uint64_t restarts = 0;
  uint64_t deliveries = 0;
  uint64_t redeliveries = 0;
  uint64_t carried_deliveries = 0;
  uint64_t gaps = 0;
  uint64_t dead_letters = 0;
  uint64_t duplicates = 0;
  uint64_t refused_as_full = 0;
  uint64_t takeovers = 0;
};

// Plays the cores and their clients against the production persistence::Engine, on a FaultyDisk and a made-up
// clock, then stops the faults and drains everything. Adds to `coverage`. Throws a BrokenPromise.
void simulate(const Scenario& scenario, Coverage& coverage);

}  // namespace pssp::test
