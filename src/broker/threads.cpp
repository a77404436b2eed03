#include "broker/threads.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>

#include "common/base/failure.h"
#include "common/base/text.h"

namespace pssp::broker {
namespace {

constexpr size_t kMaxThreadNameBytes = 15;

std::vector<int> pinned_or(std::optional<int> pinned, const std::vector<int>& otherwise) {
  return pinned ? std::vector{*pinned} : otherwise;
}

}  // namespace

void Placement::apply() const {
  pthread_setname_np(pthread_self(), name.substr(0, kMaxThreadNameBytes).c_str());
  // One cpu_set_t holds only 1,024 CPUs.
  std::vector<cpu_set_t> mask(cpus.back() / CPU_SETSIZE + 1);
  const size_t mask_bytes = mask.size() * sizeof(cpu_set_t);
  for (const int cpu : cpus) CPU_SET_S(cpu, mask_bytes, mask.data());
  if (const int error = pthread_setaffinity_np(pthread_self(), mask_bytes, mask.data())) {
    throw_system_failure(concat("cannot run ", name, " on CPU ", config::format_cpu_list(cpus)), error);
  }
}

Placements::Placements(const config::Runtime& runtime, const config::Cpus& cpus)
    : plan_(config::plan_threads(runtime, cpus)), allowed_(cpus.allowed), spare_(cpus.allowed) {
  for (const std::optional<int> cpu : plan_.network_cores) {
    if (cpu) std::erase(spare_, *cpu);
  }
  if (spare_.empty()) spare_ = allowed_;
}

Placement Placements::core(size_t index) const {
  return {concat("pssp-core-", index), pinned_or(plan_.network_cores[index], allowed_)};
}

Placement Placements::persistence() const {
  return {"pssp-storage", pinned_or(plan_.persistence_core, allowed_)};
}

Placement Placements::control() const {
  return {"pssp-control", pinned_or(plan_.control_core, spare_)};
}

Placement Placements::hash_worker(std::string_view kind, size_t index) const {
  return {concat("pssp-", kind, '-', index), spare_};
}

}  // namespace pssp::broker
