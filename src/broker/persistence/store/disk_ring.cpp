#include "broker/persistence/store/disk_ring.h"

#include <system_error>

#include "common/base/text.h"

namespace pssp::store {
namespace {

// Each request is submitted by itself, and the row cache has fewer than this in flight.
constexpr unsigned kDiskRingEntries = 32;

[[noreturn]] void fail_ring(int error) {
  throw StorageError(concat("cannot use io_uring for the log: ", std::generic_category().message(error),
                            "; raise LimitMEMLOCK, or set runtime.io = \"epoll\""));
}

}  // namespace

DiskRing::DiskRing(io::Doorbell& doorbell) {
  if (const int result = io_uring_queue_init(kDiskRingEntries, &ring_, 0); result < 0) fail_ring(-result);
  if (const int result = io_uring_register_eventfd(&ring_, doorbell.fd()); result < 0) {
    io_uring_queue_exit(&ring_);
    fail_ring(-result);
  }
}

DiskRing::~DiskRing() {
  while (!requests_.empty()) {
    io_uring_cqe* completion = nullptr;
    const int result = io_uring_wait_cqe(&ring_, &completion);
    if (result == -EINTR) continue;
    PSSP_CHECK(result == 0);
    requests_.erase(io_uring_cqe_get_data64(completion));
    io_uring_cqe_seen(&ring_, completion);
  }
  io_uring_queue_exit(&ring_);
}

void DiskRing::read(int descriptor, uint64_t position, Blocks& into, Done done) {
  io_uring_sqe* entry = io_uring_get_sqe(&ring_);
  PSSP_CHECK(entry != nullptr);
  io_uring_prep_read(entry, descriptor, into.data(), into.size(), position);
  io_uring_sqe_set_data64(entry, ++last_request_);
  int result = 0;
  do result = io_uring_submit(&ring_);
  while (result == -EINTR || result == -EAGAIN);
  if (result < 0) fail_ring(-result);
  requests_.emplace(last_request_, std::move(done));
}

bool DiskRing::poll() {
  bool has_reported = false;
  for (io_uring_cqe* completion = nullptr; io_uring_peek_cqe(&ring_, &completion) == 0; has_reported = true) {
    const int result = completion->res;
    const Done done = std::move(requests_.extract(io_uring_cqe_get_data64(completion)).mapped());
    io_uring_cqe_seen(&ring_, completion);
    done(result);
  }
  return has_reported;
}

}  // namespace pssp::store
