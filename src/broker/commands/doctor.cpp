#include "broker/commands/doctor.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>
#include <set>

#include "broker/commands/input.h"
#include "broker/commands/log_growth.h"
#include "broker/commands/machine.h"
#include "broker/persistence/recovery/source.h"
#include "broker/persistence/store/disk.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/console/console.h"
#include "common/io/event_loop.h"

namespace pssp::commands {
namespace {

using config::format_cpu_list;
using config::read_kernel_file;

constexpr size_t kSyncSamples = 200;
constexpr auto kLongestSyncTest = std::chrono::seconds(2);
constexpr uint64_t kLeastBacklog = 4096;

void report_heading(std::string_view title) {
  console::print(concat("# ", title));
}

void report(std::string_view subject, std::string_view finding) {
  std::string line = concat("#   ", subject, ':');
  line.resize(std::max<size_t>(line.size() + 1, 26), ' ');
  console::print(line + printable(finding.empty() ? "none" : finding));
}

void advise(std::string_view advice) {
  console::print(concat("#     ! ", printable(advice)));
}

std::string in_mebibytes(uint64_t bytes) {
  return concat(bytes / kMiB, " MiB");
}

void report_kernel() {
  report_heading("Kernel");
  utsname system{};
  uname(&system);
  report("release", concat(system.release, " on ", system.machine));
  const std::optional<std::string> obstacle = io::why_io_uring_is_unusable();
  report("io_uring", obstacle ? "unusable, so io = \"auto\" means epoll" : "usable");
  if (obstacle) advise(*obstacle);
  const bool has_aes = read_kernel_file("/proc/cpuinfo").find(" aes") != std::string::npos;
  report("AES instructions", has_aes ? "yes" : "no");
  if (!has_aes)
    advise("encryption will be several times slower; in a virtual machine, pass the host's CPU through");
  report("clock source",
         read_kernel_file("/sys/devices/system/clocksource/clocksource0/current_clocksource"));
}

void report_limits(const config::Limits& limits) {
  report_heading("Limits");
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  report("open files", concat(limit.rlim_cur, ", at most ", limit.rlim_max));
  if (limit.rlim_max <= limits.max_connections) {
    advise(concat("too few for limits.max_connections = ", limits.max_connections,
                  "; raise LimitNOFILE= or ulimit -Hn"));
  }
  getrlimit(RLIMIT_MEMLOCK, &limit);
  report("locked memory",
         limit.rlim_cur == RLIM_INFINITY ? "unlimited" : concat(limit.rlim_cur / kKiB, " KiB"));
  const std::string backlog = read_kernel_file("/proc/sys/net/core/somaxconn");
  report("listen backlog", backlog);
  if (parse_unsigned(backlog).value_or(kLeastBacklog) < kLeastBacklog) {
    advise(concat("a fleet that reconnects will overflow it; sysctl net.core.somaxconn=", kLeastBacklog));
  }
  const uint64_t memory_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  report("memory", in_mebibytes(memory_bytes));
  if (limits.memory_budget_bytes > memory_bytes / 2)
    advise("limits.memory_budget_bytes is over half of it; lower that");
}

void report_topology(const Machine& machine) {
  std::set<std::vector<int>> cores;
  std::map<int, std::vector<int>> nodes;
  for (const Processor& processor : machine.processors) {
    cores.insert(processor.siblings);
    nodes[processor.numa_node].push_back(processor.id);
  }
  std::vector<std::string> sibling_sets;
  for (const std::vector<int>& core : cores) {
    if (core.size() > 1) sibling_sets.push_back(format_cpu_list(core));
  }
  report("physical cores", concat(cores.size()));
  report("siblings", console::join(sibling_sets, "  "));
  for (const auto& [node, cpus] : nodes) report(concat("NUMA node ", node), format_cpu_list(cpus));
  report("isolated", format_cpu_list(machine.isolated));
  const std::vector<int>& allowed = machine.cpus.allowed;
  if (!std::includes(allowed.begin(), allowed.end(), machine.isolated.begin(), machine.isolated.end())) {
    advise("to use isolated CPUs, allow them with taskset or CPUAffinity=, for this command too");
  }
  if (machine.network_devices.empty()) report("network interrupts", "no physical device is visible");
  for (const NetworkDevice& device : machine.network_devices) {
    report("network interrupts",
           concat(device.name, " on ", device.interrupt_cpus.empty() ? "unknown CPUs" : "CPU ",
                  format_cpu_list(device.interrupt_cpus)));
  }
}

void report_processors(const Machine& machine) {
  report_heading("Processors");
  report("allowed", format_cpu_list(machine.cpus.allowed));
  const std::optional<double>& quota = machine.cpus.quota;
  report("cgroup quota", quota ? concat(std::lround(*quota * 100), "% of one CPU") : "");
  if (quota) advise("a spent quota stalls every thread until its next period; prefer a cpuset");
  report_topology(machine);
  std::set<std::string> governors;
  for (const Processor& processor : machine.processors) governors.insert(processor.governor);
  governors.erase("");
  report("governor", console::join({governors.begin(), governors.end()}, ", "));
  governors.erase("performance");
  if (!governors.empty()) advise("frequency changes add latency; cpupower frequency-set -g performance");
}

UniqueFd make_nameless_file(const std::string& directory) {
  std::string path = directory + "/.pssp-doctor-XXXXXX";
  UniqueFd file(mkostemp(path.data(), O_CLOEXEC));
  if (!file) throw_system_failure(concat("cannot create a file in ", directory));
  unlink(path.c_str());
  return file;
}

// Overwrites and syncs one page, as the smallest commit does. The times are in microseconds, and sorted.
std::vector<int64_t> measure_syncs(const std::string& directory) {
  const UniqueFd file = make_nameless_file(directory);
  const std::string page(4 * kKiB, 'x');
  const auto write_and_sync = [&] {
    if (pwrite(file.get(), page.data(), page.size(), 0) < 0 || fdatasync(file.get()) != 0) {
      throw_system_failure(concat("cannot write in ", directory));
    }
  };
  write_and_sync();  // The first also allocates the block.
  std::vector<int64_t> times;
  const Instant deadline = Clock::now() + kLongestSyncTest;
  do {
    const Instant start = Clock::now();
    write_and_sync();
    times.push_back(std::chrono::ceil<std::chrono::microseconds>(Clock::now() - start).count());
  } while (times.size() < kSyncSamples && Clock::now() < deadline);
  std::sort(times.begin(), times.end());
  return times;
}

void report_disk(const std::string& directory, const config::Retention& retention, uint64_t used_bytes) {
  report("folder", directory);
  if (struct statfs disk{}; statfs(directory.c_str(), &disk) == 0) {
    if (disk.f_type == TMPFS_MAGIC)
      advise("this file system is memory, so a reboot loses acknowledged messages");
    if (disk.f_type == NFS_SUPER_MAGIC) advise("this is NFS, on which SQLite is not safe; use a local disk");
    const uint64_t free_bytes = disk.f_bavail * disk.f_bsize;
    report("free", in_mebibytes(free_bytes));
    if (free_bytes + used_bytes < retention.max_bytes) {
      advise(concat("retention.max_bytes lets the log grow to ", in_mebibytes(retention.max_bytes)));
    }
  }
  try {
    const std::vector<int64_t> times = measure_syncs(directory);
    report("sync time", concat("median ", times[times.size() / 2], " us, slowest ", times.back(),
                               " us, over ", times.size(), " writes of 4 KiB; a PUBACK waits for one"));
  } catch (const Failure& failure) {
    report("sync time", "not measured");
    advise(failure.what());
  }
}

std::string with_one_decimal(double number) {
  const auto tenths = std::llround(number * 10);
  return concat(tenths / 10, '.', tenths % 10);
}

void report_growth(const std::string& sqlite_path, const config::Retention& retention, uint64_t used_bytes) {
  const std::string folder = store::log_folder_of(sqlite_path);
  const std::optional<LogGrowth> growth = measure_log_growth(folder, unix_microseconds());
  if (!growth) return report("growth", "no messages yet, so no estimate of how many days the disk holds");
  const double hours = std::chrono::duration<double, std::ratio<3600>>(growth->measured_over).count();
  report("growth", concat(with_one_decimal(growth->bytes_per_day / kMiB), " MiB a day, over the last ",
                          hours < 1 ? concat(growth->measured_over.count() / 60, " min")
                                    : with_one_decimal(hours) + " h"));
  std::error_code unknown;
  const uint64_t free_bytes = std::filesystem::space(folder, unknown).available;
  if (unknown) return;
  const auto days_in = [&](uint64_t bytes) { return static_cast<double>(bytes) / growth->bytes_per_day; };
  const double disk_days = days_in(free_bytes + used_bytes);
  const double log_days = days_in(retention.max_bytes);
  report("the disk holds", concat(with_one_decimal(disk_days), " days at this rate, of which ",
                                  with_one_decimal(days_in(free_bytes)), " are free"));
  report("the log holds", concat(with_one_decimal(log_days), " days, within retention.max_bytes"));
  const double kept_days = std::chrono::duration<double, std::ratio<86'400>>(retention.longest_age()).count();
  if (disk_days < std::min(log_days, kept_days)) {
    advise("the disk will fill up before retention removes anything; lower retention.max_bytes");
  } else if (log_days < kept_days) {
    advise(concat("messages may be removed for room before their age limit of ", with_one_decimal(kept_days),
                  " days"));
  }
}

bool allows_direct_io(const std::string& directory) {
  const UniqueFd file = make_nameless_file(directory);
  store::Blocks block(store::kBlockBytes);
  std::fill_n(block.data(), block.size(), 'x');
  return fcntl(file.get(), F_SETFL, O_DIRECT) == 0 && pwrite(file.get(), block.data(), block.size(), 0) > 0;
}

// Returns how many bytes its files take.
uint64_t report_log_folder(const std::string& sqlite_path) {
  const std::string folder = store::log_folder_of(sqlite_path);
  struct stat database{};
  struct stat entry{};
  const bool has_database = stat(sqlite_path.c_str(), &database) == 0;
  if (stat(folder.c_str(), &entry) != 0) {
    report("log folder", concat(folder, errno == ENOENT ? " does not exist" : " cannot be reached"));
    if (has_database) advise("the broker makes it when it first serves; after that, it holds all messages");
    return 0;
  }
  bool has_other_owner = entry.st_uid != database.st_uid;
  const bool is_private = (entry.st_mode & (S_IRWXG | S_IRWXO)) == 0;
  size_t files = 0;
  uint64_t bytes = 0;
  std::error_code error;
  for (const auto& file : std::filesystem::directory_iterator(folder, error)) {
    if (stat(file.path().c_str(), &entry) != 0) continue;  // A running broker has removed it.
    ++files;
    bytes += entry.st_blocks * S_BLKSIZE;
    has_other_owner |= entry.st_uid != database.st_uid;
  }
  report("log folder", concat(folder, error ? ": " + error.message()
                                            : concat(", ", files, " files, ", in_mebibytes(bytes))));
  if (!has_database)
    advise("its database is missing: put that back, restore a backup, or move the folder away");
  if (has_database && has_other_owner)
    advise("it or a file in it has another owner than the database; chown -R it");
  if (!is_private) advise("other users may enter it; chmod 700 it");
  return bytes;
}

void report_storage(const std::string& sqlite_path, const config::Retention& retention) {
  report_heading("Disk");
  const uint64_t used_bytes = report_log_folder(sqlite_path);
  const std::string directory = parent_directory(recovery::follow_links(sqlite_path));
  report_disk(directory, retention, used_bytes);
  report_growth(sqlite_path, retention, used_bytes);
  try {
    const bool is_direct = allows_direct_io(directory);
    report("direct I/O", is_direct ? "yes" : "no");
    if (!is_direct) advise("messages will go through the page cache, which is as safe but slower");
  } catch (const Failure&) {
    report("direct I/O", "not tried");  // Measuring the syncs has said why.
  }
}

void print_runtime(const config::Runtime& runtime) {
  console::print("\n[runtime]");
  if (runtime.cores.empty()) {
    console::print(concat("network_threads = ", runtime.network_threads,
                          "  # Unpinned: no physical cores to set aside."));
  } else {
    console::print("cores = " + json::Value(json::Array(runtime.cores.begin(), runtime.cores.end())).dump());
    console::print(concat("persistence_core = ", *runtime.persistence_core));
    console::print(concat("control_core = ", *runtime.control_core));
  }
  console::print(concat("hash_workers = ", runtime.hash_workers));
  console::print("io = \"auto\"");
}

}  // namespace

void doctor(const std::string& config_path) {
  const config::Config config = config_path.empty() ? config::Config() : load_config(config_path);
  const Machine machine = Machine::read(config::Cpus::detect());
  report_kernel();
  report_limits(config.limits);
  report_processors(machine);
  try {
    config::plan_threads(config.runtime, machine.cpus);
  } catch (const Failure& failure) {
    advise(failure.what());
  }
  report_storage(config.storage.sqlite_path, config.retention);
  print_runtime(suggest_runtime(machine));
}

}  // namespace pssp::commands
