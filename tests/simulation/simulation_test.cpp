#include "simulation/simulation.h"

#include <doctest/doctest.h>

#include <cstdlib>
#include <ostream>

#include "common/base/bytes.h"
#include "common/base/log.h"
#include "common/base/text.h"

namespace pssp::test {
namespace {

constexpr uint64_t kDefaultSeeds = 300;

uint64_t number_from_environment(const char* name, uint64_t fallback) {
  const char* text = std::getenv(name);
  return text == nullptr ? fallback : parse_unsigned(text).value();
}

// Empty if every promise held.
std::string try_scenario(const Scenario& scenario, Coverage& coverage) {
  log::configure(log::Level::error, log::Format::text);
  try {
    simulate(scenario, coverage);
    return {};
  } catch (const std::exception& error) {
    return error.what();
  }
}

}  // namespace

TEST_CASE("random histories keep every promise") {
  const uint64_t first = number_from_environment("PSSP_FIRST_SEED", 1);
  const uint64_t count = number_from_environment("PSSP_SEEDS", kDefaultSeeds);
  Coverage seen;
  for (uint64_t seed = first; seed < first + count; ++seed) {
    const std::string broken = try_scenario({seed}, seen);
    REQUIRE_MESSAGE(broken.empty(), broken, "; repeat with PSSP_FIRST_SEED=", seed, " PSSP_SEEDS=1");
  }
  if (count < 20) return;
  for (const uint64_t times :
       {seen.restarts, seen.redeliveries, seen.carried_deliveries, seen.gaps, seen.dead_letters,
        seen.duplicates, seen.refused_as_full, seen.takeovers, seen.erasure_gaps, seen.erasures_finished,
        seen.restarts_while_erasing, seen.restarts_while_compacting, seen.thinned_deliveries,
        seen.topics_retired, seen.letters_retried, seen.letters_dropped, seen.values_checked}) {
    CHECK(times > 0);
  }
}

TEST_CASE("a fault at each write and sync in turn keeps every promise") {
  using Fault = FaultyDisk::Fault;
  Scenario scenario{
      .seed = 2, .turns = 40, .has_random_faults = false, .max_bytes = 6 * kKiB, .erase_at_turn = 10};
  Coverage undisturbed;
  REQUIRE(try_scenario(scenario, undisturbed) == "");
  REQUIRE(undisturbed.gaps > 0);               // So closing and retention are among the operations,
  REQUIRE(undisturbed.erasures_finished > 0);  // and so is every step of an erasure.

  // With fewer seeds, as under a sanitizer, it takes a like share of the operations.
  const uint64_t seeds = std::max<uint64_t>(1, number_from_environment("PSSP_SEEDS", kDefaultSeeds));
  const uint64_t stride = std::max<uint64_t>(1, kDefaultSeeds / seeds) | 1;
  Coverage seen;
  for (const Fault fault : {Fault::power_loss, Fault::no_space, Fault::io_error}) {
    for (uint64_t operation = 1; operation <= undisturbed.disk_operations; operation += stride) {
      scenario.single_fault = {fault, operation};
      const std::string broken = try_scenario(scenario, seen);
      REQUIRE_MESSAGE(broken.empty(), broken, "; fault ", static_cast<int>(fault), " at operation ",
                      operation);
    }
  }
  CHECK(seen.restarts > 0);
}

}  // namespace pssp::test
