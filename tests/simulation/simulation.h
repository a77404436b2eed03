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
  // Without it, the seed chooses whether there are retention rules, and when what is erased.
  std::optional<int> erase_at_turn;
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
  uint64_t erasure_gaps = 0;
  uint64_t erasures_finished = 0;  // Before the faults were over.
  uint64_t restarts_while_erasing = 0;
  uint64_t restarts_while_compacting = 0;
  uint64_t thinned_deliveries = 0;  // From a segment that had been thinned.
  uint64_t topics_retired = 0;
  uint64_t letters_retried = 0;
  uint64_t letters_dropped = 0;
  uint64_t values_checked = 0;
};

// Plays the cores and their clients against the production persistence::Engine, on a FaultyDisk and a made-up
// clock, then stops the faults and drains everything. Adds to `coverage`. Throws a BrokenPromise.
void simulate(const Scenario& scenario, Coverage& coverage);

}  // namespace pssp::test
