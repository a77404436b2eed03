#include "broker/commands/machine.h"

#include <glob.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "common/base/text.h"

namespace pssp::commands {
namespace {

using config::parse_cpu_list;
using config::read_kernel_file;

// The last components of the paths that match.
std::vector<std::string> names_matching(const std::string& pattern) {
  glob_t found{};
  std::vector<std::string> names;
  if (glob(pattern.c_str(), 0, nullptr, &found) == 0) {
    for (size_t i = 0; i < found.gl_pathc; ++i) {
      const std::string_view path = found.gl_pathv[i];
      names.emplace_back(path.substr(path.rfind('/') + 1));
    }
  }
  globfree(&found);
  return names;
}

Processor read_processor(const std::string& root, int id) {
  const std::string directory = concat(root, "/sys/devices/system/cpu/cpu", id);
  Processor processor{
      .id = id,
      .siblings = parse_cpu_list(read_kernel_file(directory + "/topology/thread_siblings_list")),
      .governor = read_kernel_file(directory + "/cpufreq/scaling_governor"),
  };
  if (processor.siblings.empty()) processor.siblings = {id};
  for (const std::string& node : names_matching(directory + "/node[0-9]*")) {
    processor.numa_node = parse_unsigned(node.substr(4)).value_or(0);
  }
  return processor;
}

std::vector<NetworkDevice> read_network_devices(const std::string& root) {
  std::vector<NetworkDevice> devices;
  for (const std::string& name : names_matching(root + "/sys/class/net/*")) {
    std::string bus_device = concat(root, "/sys/class/net/", name, "/device");
    if (names_matching(bus_device).empty()) continue;  // Loopback, a bridge or a tunnel.
    // A virtio device's interrupts belong to the PCI device above it.
    if (names_matching(bus_device + "/msi_irqs").empty()) bus_device += "/..";
    std::set<int> cpus;
    for (const std::string& irq : names_matching(bus_device + "/msi_irqs/*")) {
      const std::string directory = concat(root, "/proc/irq/", irq);
      std::string list = read_kernel_file(directory + "/effective_affinity_list");
      if (list.empty()) list = read_kernel_file(directory + "/smp_affinity_list");
      for (const int cpu : parse_cpu_list(list)) cpus.insert(cpu);
    }
    const std::optional<uint64_t> node = parse_unsigned(read_kernel_file(bus_device + "/numa_node"));
    devices.push_back({name, node ? static_cast<int>(*node) : -1, {cpus.begin(), cpus.end()}});
  }
  return devices;
}

bool holds(const std::vector<int>& cpus, int cpu) {
  return std::find(cpus.begin(), cpus.end(), cpu) != cpus.end();
}

// One CPU of each physical core of the best node, the quietest first.
std::vector<int> rank_physical_cores(const Machine& machine) {
  const auto quietness = [&machine](const Processor& processor) {
    bool takes_interrupts = false;
    for (const NetworkDevice& device : machine.network_devices) {
      for (const int sibling : processor.siblings) takes_interrupts |= holds(device.interrupt_cpus, sibling);
    }
    return std::tuple(holds(machine.isolated, processor.id), !takes_interrupts, processor.siblings.front(),
                      -processor.id);
  };
  std::vector<Processor> ranked = machine.processors;
  std::sort(ranked.begin(), ranked.end(),
            [&](const auto& a, const auto& b) { return quietness(a) > quietness(b); });

  std::map<int, std::vector<int>> by_node;
  std::set<int> cores_seen;
  for (const Processor& processor : ranked) {
    if (cores_seen.insert(processor.siblings.front()).second)
      by_node[processor.numa_node].push_back(processor.id);
  }
  for (const NetworkDevice& device : machine.network_devices) {
    if (by_node.contains(device.numa_node)) return by_node[device.numa_node];
  }
  return std::max_element(by_node.begin(), by_node.end(),
                          [](const auto& a, const auto& b) { return a.second.size() < b.second.size(); })
      ->second;
}

}  // namespace

Machine Machine::read(config::Cpus cpus, const std::string& root) {
  Machine machine{
      .cpus = std::move(cpus),
      .isolated = parse_cpu_list(read_kernel_file(root + "/sys/devices/system/cpu/isolated")),
      .network_devices = read_network_devices(root),
  };
  for (const int id : machine.cpus.allowed) machine.processors.push_back(read_processor(root, id));
  return machine;
}

config::Runtime suggest_runtime(const Machine& machine) {
  const config::ThreadPlan plan = config::plan_threads({}, machine.cpus);
  config::Runtime runtime{.hash_workers = plan.hash_workers};
  const std::vector<int> cores = rank_physical_cores(machine);
  if (!plan.network_cores.front() || cores.size() < 3) {
    runtime.network_threads = plan.network_cores.size();
    return runtime;
  }
  const size_t count = std::min(plan.network_cores.size(), cores.size() - 2);
  runtime.cores.assign(cores.begin(), cores.begin() + count);
  std::sort(runtime.cores.begin(), runtime.cores.end());
  runtime.persistence_core = cores[count];
  runtime.control_core = cores.back();
  return runtime;
}

}  // namespace pssp::commands
