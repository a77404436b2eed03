#include "bench/load/meter.h"

#include <unistd.h>

#include <algorithm>
#include <ctime>

#include "common/base/bytes.h"
#include "common/base/file.h"
#include "common/base/text.h"

namespace pssp::bench {

Usage Usage::read(uint64_t server_pid, Duration generator_cpu) {
  Usage usage{.at = Clock::now(), .generator_cpu = generator_cpu};
  if (server_pid == 0) return usage;
  clockid_t clock = 0;
  timespec cpu{};
  if (clock_getcpuclockid(static_cast<pid_t>(server_pid), &clock) != 0 || clock_gettime(clock, &cpu) != 0) {
    throw Failure(concat("there is no process ", server_pid, "; check --server-pid"));
  }
  usage.server_cpu = std::chrono::seconds(cpu.tv_sec) + std::chrono::nanoseconds(cpu.tv_nsec);
  const std::string pages = read_file(concat("/proc/", server_pid, "/statm"), kKiB);
  usage.server_resident_bytes = std::stoll(pages.substr(pages.find(' '))) * sysconf(_SC_PAGESIZE);
  return usage;
}

void report_usage(const Usage& from, const Usage& to, json::Object& report) {
  const double seconds = in_seconds(to.at - from.at);
  report.set("seconds", seconds);
  // A paced run subtracts the time that it spun, which includes any that a hypervisor took.
  report.set("generatorCpu", std::max(in_seconds(to.generator_cpu - from.generator_cpu), 0.0) / seconds);
  if (to.server_resident_bytes == 0) return;
  report.set("serverCpu", in_seconds(to.server_cpu - from.server_cpu) / seconds);
  report.set("serverResidentBytes", to.server_resident_bytes);
}

}  // namespace pssp::bench
