#pragma once

#include "common/base/clock.h"
#include "common/base/json.h"

namespace pssp::bench {

inline double in_seconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

// What the server and the generator have used so far. Only differences mean anything.
struct Usage {
  Instant at;
  Duration generator_cpu{};
  Duration server_cpu{};
  int64_t server_resident_bytes = 0;

  // With a `server_pid` of 0 the server's figures are 0. Throws a Failure if there is no such process.
  static Usage read(uint64_t server_pid, Duration generator_cpu);
};

// Adds `seconds`, and the share of one CPU that each side used: `generatorCpu` and, if known, `serverCpu`.
void report_usage(const Usage& from, const Usage& to, json::Object& report);

}  // namespace pssp::bench
