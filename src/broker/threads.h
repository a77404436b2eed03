#pragma once

#include <optional>
#include <string>
#include <vector>

#include "broker/config/cpus.h"

namespace pssp::broker {

// What a thread is called, and the CPUs that it may run on.
struct Placement {
  std::string name;  // The kernel keeps 15 bytes.
  std::vector<int> cpus;

  // To the calling thread. Throws a Failure.
  void apply() const;
};

// Where each thread goes. Handshakes and hashes keep off the CPUs of pinned cores, if there are others.
class Placements {
 public:
  // Throws a Failure if `runtime` names a CPU that is not allowed.
  explicit Placements(const config::Runtime& runtime, const config::Cpus& cpus = config::Cpus::detect());

  size_t network_threads() const { return plan_.network_cores.size(); }
  uint32_t hash_workers() const { return plan_.hash_workers; }

  Placement core(size_t index) const;
  Placement persistence() const;
  Placement control() const;
  Placement hash_worker(std::string_view kind, size_t index) const;

 private:
  config::ThreadPlan plan_;
  std::vector<int> allowed_;
  std::vector<int> spare_;
};

}  // namespace pssp::broker
