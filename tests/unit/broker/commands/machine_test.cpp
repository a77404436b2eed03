#include "broker/commands/machine.h"

#include <doctest/doctest.h>

#include "unit/broker/config/fixture.h"

namespace pssp::commands {
namespace {

// Two NUMA nodes of six physical cores, where CPU n + 12 is the sibling of n. The network card is on the
// second, and interrupts a sibling of CPU 11.
struct Server : config::Folder {
  Server() {
    for (int cpu = 0; cpu < 24; ++cpu) {
      const std::string directory = concat("sys/devices/system/cpu/cpu", cpu);
      write(directory + "/topology/thread_siblings_list", concat(cpu % 12, ',', cpu % 12 + 12, '\n'));
      write(concat(directory, "/node", cpu % 12 / 6), "");
    }
    write("sys/devices/system/cpu/cpu0/cpufreq/scaling_governor", "powersave\n");
    write("sys/class/net/lo/mtu", "65536\n");
    write("sys/class/net/eth0/device/numa_node", "1\n");
    write("sys/class/net/eth0/device/msi_irqs/40", "msix\n");
    write("proc/irq/40/effective_affinity_list", "23\n");
  }

  Machine read(std::string_view allowed, std::optional<double> quota = {}) const {
    return Machine::read({config::parse_cpu_list(allowed), quota}, path());
  }
};

TEST_CASE_FIXTURE(Server, "the topology is read from /sys and /proc") {
  const Machine machine = read("0,19");
  CHECK(machine.processors.at(0).governor == "powersave");
  CHECK(machine.processors.at(1).siblings == std::vector{7, 19});
  CHECK(machine.processors.at(1).numa_node == 1);
  REQUIRE(machine.network_devices.size() == 1);
  CHECK(machine.network_devices[0].interrupt_cpus == std::vector{23});
}

TEST_CASE_FIXTURE(Server, "threads get whole cores beside the network card, away from its interrupts") {
  const config::Runtime runtime = suggest_runtime(read("0-23"));
  CHECK(runtime.cores == std::vector{7, 8, 9, 10});
  CHECK(runtime.persistence_core == 6);
  CHECK(runtime.control_core == 11);
}

TEST_CASE_FIXTURE(Server, "isolated CPUs go to the network threads") {
  write("sys/devices/system/cpu/isolated", "1-2\n");
  CHECK(suggest_runtime(read("0-4")).cores == std::vector{1, 2});
}

TEST_CASE_FIXTURE(Server, "nothing is pinned without cores to spare") {
  CHECK(suggest_runtime(read("0")) == config::Runtime{.network_threads = 1, .hash_workers = 1});
  CHECK(suggest_runtime(read("0-1,12-13")) == config::Runtime{.network_threads = 2, .hash_workers = 2});
  CHECK(suggest_runtime(read("0-23", 4)) == config::Runtime{.network_threads = 2, .hash_workers = 2});
}

}  // namespace
}  // namespace pssp::commands
