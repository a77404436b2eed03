#pragma once

#include <liburing.h>
#include <functional>
#include <map>

#include "broker/persistence/store/disk.h"
#include "common/io/doorbell.h"

namespace pssp::store {

// An io_uring for reading the log. Its completions make the doorbell's descriptor readable, so
// the persistence thread sleeps in one place for both its pipes and its disk.
class DiskRing {
 public:
  // Hears the number of bytes moved, or a negated errno value.
  using Done = std::function<void(int result)>;

  // Throws a StorageError if the kernel refuses.
  explicit DiskRing(io::Doorbell& doorbell);
  DiskRing(const DiskRing&) = delete;
  DiskRing& operator=(const DiskRing&) = delete;
  // Waits until the kernel has let go of every buffer.
  ~DiskRing();

  // `done` keeps the descriptor and the blocks alive.
  void read(int descriptor, uint64_t position, Blocks& into, Done done);

  // Returns whether any request had finished.
  bool poll();
  bool has_finished_something() const { return io_uring_cq_ready(&ring_) > 0; }
  bool is_idle() const { return requests_.empty(); }

 private:
  io_uring ring_{};
  std::map<uint64_t, Done> requests_;
  uint64_t last_request_ = 0;
};

}  // namespace pssp::store
