#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "broker/config/config.h"

namespace pssp::config {

// The processor time that this process may use.
struct Cpus {
  std::vector<int> allowed;     // The CPUs' numbers, in rising order. Never empty.
  std::optional<double> quota;  // In CPUs: the tightest limit of its control group and those above it.

  // From the calling thread's affinity, so call it before pinning that thread.
  static Cpus detect();

  // How many threads can run at once: at least 1.
  uint32_t usable() const;
};

struct ThreadPlan {
  std::vector<std::optional<int>> network_cores;  // One entry for each network thread: its CPU, if pinned.
  std::optional<int> persistence_core;
  std::optional<int> control_core;
  uint32_t hash_workers = 1;
};

// Throws a Failure that lists the allowed CPUs if `runtime` names another.
ThreadPlan plan_threads(const Runtime& runtime, const Cpus& cpus = Cpus::detect());

// Reads cgroup v1 and v2. Tests pass a `root` that stands in for "/".
std::optional<double> read_cpu_quota(const std::string& root = "");

// A file under /proc or /sys, trimmed. It is empty where the kernel lacks or hides it.
std::string read_kernel_file(const std::string& path);

// The kernel's notation, such as "0-3,8". What is not in that notation parses as an empty list.
std::vector<int> parse_cpu_list(std::string_view text);
std::string format_cpu_list(const std::vector<int>& cpus);

}  // namespace pssp::config
