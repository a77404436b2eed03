#include "bench/load/search.h"

#include <cmath>
#include <optional>

#include "bench/load/options.h"

namespace pssp::bench {
namespace {

constexpr int kMaxHalvings = 4;
// Three leave a factor of 2^(1/8) between the rate that passed and the one that failed.
constexpr int kBisections = 3;

}  // namespace

void find_highest_rate(const Trial& first, const std::function<Trial(uint64_t rate)>& try_rate,
                       json::Object& report) {
  std::optional<Trial> passed;  // The highest so far.
  std::optional<Trial> failed;  // The lowest so far.
  json::Array trials;
  const auto note = [&](const Trial& trial) {
    (trial.passed ? passed : failed) = trial;
    trials.emplace_back(json::Object(trial.report).set("rate", trial.rate).set("passed", trial.passed));
  };
  // A rate gets a second chance, or one pause of the machine could halve the result.
  const auto attempt = [&](uint64_t rate) {
    const Trial trial = try_rate(rate);
    note(trial.passed ? trial : try_rate(rate));
  };

  note(first.passed ? first : try_rate(first.rate));
  while (!failed && passed->rate * 2 <= kMaxRate) attempt(passed->rate * 2);
  for (int step = 0; !passed && step < kMaxHalvings && failed->rate > 1; ++step) attempt(failed->rate / 2);
  for (int step = 0; passed && failed && step < kBisections; ++step) {
    attempt(std::llround(std::sqrt(static_cast<double>(passed->rate) * static_cast<double>(failed->rate))));
  }

  report.set("highestRate", passed ? passed->rate : 0);
  if (failed) report.set("limitedBy", failed->report.string("bottleneck"));
  if (passed) report.set("atHighestRate", passed->report);
  report.set("trials", std::move(trials));
}

}  // namespace pssp::bench
