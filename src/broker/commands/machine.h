#pragma once

#include <string>
#include <vector>

#include "broker/config/cpus.h"

namespace pssp::commands {

struct Processor {
  int id = 0;
  std::vector<int> siblings;  // The threads of its physical core, itself included.
  int numa_node = 0;
  std::string governor;  // Empty without frequency scaling.
};

struct NetworkDevice {
  std::string name;
  int numa_node = -1;  // Unknown.
  std::vector<int> interrupt_cpus;
};

// What /sys and /proc say about where threads should run.
struct Machine {
  config::Cpus cpus;
  std::vector<Processor> processors;  // The allowed ones.
  std::vector<int> isolated;          // Allowed or not.
  std::vector<NetworkDevice> network_devices;

  // Tests pass a `root` that stands in for "/".
  static Machine read(config::Cpus cpus, const std::string& root = "");
};

// Gives each thread a physical core of its own, on one NUMA node, where the machine has enough of them.
config::Runtime suggest_runtime(const Machine& machine);

}  // namespace pssp::commands
