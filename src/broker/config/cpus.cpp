#include "broker/config/cpus.h"

#include <sched.h>

#include <algorithm>
#include <cmath>

#include "common/base/failure.h"
#include "common/base/file.h"
#include "common/base/text.h"

namespace pssp::config {
namespace {

constexpr uint32_t kMostDefaultNetworkThreads = 8;
constexpr uint32_t kMostDefaultHashWorkers = 4;

// Removes and returns what precedes the next `separator`.
std::string_view take_field(std::string_view& text, char separator) {
  const std::string_view field = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(field.size() + 1, text.size()));
  return field;
}

std::optional<double> quota_of_group(const std::string& directory) {
  std::string text = read_kernel_file(directory + "/cpu.max");
  if (text.empty()) {
    text = concat(read_kernel_file(directory + "/cpu.cfs_quota_us"), ' ',
                  read_kernel_file(directory + "/cpu.cfs_period_us"));
  }
  std::string_view rest = text;
  const std::optional<uint64_t> quota = parse_unsigned(take_field(rest, ' '));  // No limit is "max" or -1.
  const uint64_t period = parse_unsigned(rest).value_or(0);
  if (!quota || period == 0) return std::nullopt;
  return static_cast<double>(*quota) / static_cast<double>(period);
}

void check_allowed(std::string_view key, std::optional<int> cpu, const Cpus& cpus) {
  if (!cpu || std::binary_search(cpus.allowed.begin(), cpus.allowed.end(), *cpu)) return;
  throw Failure(concat("runtime.", key, ": CPU ", *cpu, " is not allowed; this process may use ",
                       format_cpu_list(cpus.allowed),
                       ". Choose among those, or allow more with taskset or systemd's CPUAffinity="));
}

std::vector<std::optional<int>> choose_network_cores(const Runtime& runtime, const Cpus& cpus) {
  // Half of the CPUs stay free for persistence, logins and the kernel's network work.
  const uint32_t count = std::clamp(cpus.usable() / 2, 1U, kMostDefaultNetworkThreads);
  std::vector<int> free = cpus.allowed;
  std::erase_if(free,
                [&](int cpu) { return cpu == runtime.persistence_core || cpu == runtime.control_core; });
  // Where CPUs are few, or shared as a quota suggests, a pinned thread would wait while another CPU is idle.
  const bool pins = cpus.usable() > 2 && cpus.usable() == cpus.allowed.size() && free.size() >= count;
  if (!pins) return std::vector<std::optional<int>>(count);
  return {free.end() - count, free.end()};
}

}  // namespace

Cpus Cpus::detect() {
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof set, &set) != 0) throw_system_failure("cannot read the allowed CPUs");
  Cpus cpus{.quota = read_cpu_quota()};
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &set)) cpus.allowed.push_back(cpu);
  }
  return cpus;
}

uint32_t Cpus::usable() const {
  const auto count = static_cast<double>(allowed.size());
  return static_cast<uint32_t>(std::max(1.0, std::min(count, std::ceil(quota.value_or(count)))));
}

ThreadPlan plan_threads(const Runtime& runtime, const Cpus& cpus) {
  for (const int cpu : runtime.cores) check_allowed("cores", cpu, cpus);
  check_allowed("persistence_core", runtime.persistence_core, cpus);
  check_allowed("control_core", runtime.control_core, cpus);
  ThreadPlan plan{
      .network_cores = {runtime.cores.begin(), runtime.cores.end()},
      .persistence_core = runtime.persistence_core,
      .control_core = runtime.control_core,
      .hash_workers = runtime.hash_workers,
  };
  if (plan.network_cores.empty()) plan.network_cores.resize(runtime.network_threads);
  if (plan.network_cores.empty()) plan.network_cores = choose_network_cores(runtime, cpus);
  if (plan.hash_workers == 0) plan.hash_workers = std::clamp(cpus.usable() / 2, 1U, kMostDefaultHashWorkers);
  return plan;
}

std::optional<double> read_cpu_quota(const std::string& root) {
  std::optional<double> tightest;
  const std::string memberships = read_kernel_file(root + "/proc/self/cgroup");
  for (std::string_view lines = memberships; !lines.empty();) {
    std::string_view group = take_field(lines, '\n');  // "ID:CONTROLLERS:PATH"; v2 names no controller.
    take_field(group, ':');
    const std::string_view controllers = take_field(group, ':');
    if (!controllers.empty() && concat(',', controllers, ',').find(",cpu,") == std::string::npos) continue;
    const std::string mount = concat(root, "/sys/fs/cgroup", controllers.empty() ? "" : "/cpu");
    for (;; group = group.substr(0, group.rfind('/'))) {
      const std::optional<double> quota = quota_of_group(concat(mount, group));
      if (quota && (!tightest || *quota < *tightest)) tightest = quota;
      if (group.find('/') == group.npos) break;
    }
  }
  return tightest;
}

std::string read_kernel_file(const std::string& path) {
  try {
    return std::string(trim(read_file(path, 16 * kMiB)));
  } catch (const Failure&) {
    return {};
  }
}

std::vector<int> parse_cpu_list(std::string_view text) {
  std::vector<int> cpus;
  for (text = trim(text); !text.empty();) {
    std::string_view range = take_field(text, ',');
    const std::optional<uint64_t> first = parse_unsigned(take_field(range, '-'));
    const std::optional<uint64_t> last = range.empty() ? first : parse_unsigned(range);
    if (!first || !last || *last > UINT16_MAX) return {};
    for (uint64_t cpu = *first; cpu <= *last; ++cpu) cpus.push_back(cpu);
  }
  return cpus;
}

std::string format_cpu_list(const std::vector<int>& cpus) {
  std::string text;
  for (size_t first = 0; first < cpus.size();) {
    size_t last = first;
    while (last + 1 < cpus.size() && cpus[last + 1] == cpus[last] + 1) ++last;
    text += concat(text.empty() ? "" : ",", cpus[first], last == first ? "" : concat('-', cpus[last]));
    first = last + 1;
  }
  return text;
}

}  // namespace pssp::config
