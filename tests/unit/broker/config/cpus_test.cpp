#include "broker/config/cpus.h"

#include <doctest/doctest.h>

#include "unit/broker/config/fixture.h"

namespace pssp::config {
namespace {

using Cores = std::vector<std::optional<int>>;

ThreadPlan plan_on(std::string_view allowed, const Runtime& runtime = {}, std::optional<double> quota = {}) {
  return plan_threads(runtime, {parse_cpu_list(allowed), quota});
}

TEST_CASE("CPU lists are read and written in the kernel's notation") {
  CHECK(parse_cpu_list("0-2,5,7-8\n") == std::vector{0, 1, 2, 5, 7, 8});
  CHECK(format_cpu_list({0, 1, 2, 5, 7, 8}) == "0-2,5,7-8");
  for (const char* text : {"", "(null)", "0-99999999999"}) CHECK(parse_cpu_list(text).empty());
}

TEST_CASE("default threads follow the allowed CPUs") {
  CHECK(plan_on("3").network_cores == Cores(1));
  CHECK(plan_on("3").hash_workers == 1);
  CHECK(plan_on("0-1").network_cores == Cores(1));
  CHECK(plan_on("0-1,4-5").network_cores == Cores{4, 5});
  CHECK(plan_on("0-3", {.persistence_core = 3}).network_cores == Cores{1, 2});
  CHECK(plan_on("0-127").network_cores.size() == 8);
  CHECK(plan_on("0-127").hash_workers == 4);
}

TEST_CASE("a quota lowers the defaults and leaves them unpinned") {
  CHECK(plan_on("0-63", {}, 0.25).network_cores == Cores(1));
  CHECK(plan_on("0-63", {}, 0.25).hash_workers == 1);
  CHECK(plan_on("0-63", {}, 3.5).network_cores == Cores(2));
}

TEST_CASE("configured threads are taken as they are") {
  CHECK(plan_on("0-3", {.cores = {3, 0}}).network_cores == Cores{3, 0});
  CHECK(plan_on("0", {.network_threads = 3}).network_cores == Cores(3));
  CHECK(plan_on("0", {.hash_workers = 6}).hash_workers == 6);
}

TEST_CASE("a CPU that is not allowed is refused with those that are") {
  for (const Runtime& runtime : {Runtime{.cores = {0, 2}}, {.persistence_core = 2}, {.control_core = 2}}) {
    CHECK_THROWS_WITH_AS(plan_on("0-1,4", runtime),
                         doctest::Contains("CPU 2 is not allowed; this process may use 0-1,4."), Failure);
  }
}

TEST_CASE("the quota is the tightest on the way up the control groups") {
  const Folder root;
  CHECK(!read_cpu_quota(root.path()));
  SUBCASE("version 2") {
    root.write("proc/self/cgroup", "0::/a/b\n");
    root.write("sys/fs/cgroup/a/b/cpu.max", "max 100000\n");
    CHECK(!read_cpu_quota(root.path()));
    root.write("sys/fs/cgroup/a/cpu.max", "150000 100000\n");
    root.write("sys/fs/cgroup/cpu.max", "400000 100000\n");
    CHECK(read_cpu_quota(root.path()) == 1.5);
  }
  SUBCASE("version 1, in a container that sees its own group as the top") {
    root.write("proc/self/cgroup", "3:cpuset:/other\n2:cpu,cpuacct:/docker/1\n");
    root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    CHECK(!read_cpu_quota(root.path()));
    root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
    CHECK(read_cpu_quota(root.path()) == 0.5);
  }
}

}  // namespace
}  // namespace pssp::config
