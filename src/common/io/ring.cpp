#include "common/io/ring.h"

#include <sys/mman.h>

#include <system_error>

#include "common/base/failure.h"
#include "common/base/text.h"
#include "common/io/event_loop.h"

namespace pssp::io {
namespace {

constexpr unsigned kSubmissionEntries = 1024;
// An overflow loses nothing, but it ends multishot requests.
constexpr unsigned kCompletionEntries = 8192;
constexpr size_t kBufferRingBytes = Ring::kBuffers * sizeof(io_uring_buf);
// Since Linux 6.13, one call finishes only this many of the requests that have become ready.
constexpr size_t kDeferredPerEnter = 20;
// From Linux 6.15, and missing in older headers. Without the flag, an idle core is counted as iowait.
constexpr unsigned kFeatureNoIowait = 1U << 17;
constexpr unsigned kEnterNoIowait = 1U << 7;

std::string_view remedy_for(int error) {
  switch (error) {
    case EPERM:
    case EACCES:
      return "allow the io_uring system calls in the seccomp profile (Docker's default blocks them), and set "
             "the sysctl kernel.io_uring_disabled to 0";
    case ENOSYS:
      return "use a kernel built with CONFIG_IO_URING, and allow its system calls in any seccomp profile";
    case EINVAL:
      return "use Linux 6.1 or later";
    case ENOMEM:
      return "raise the limit on locked memory (ulimit -l, or LimitMEMLOCK in a systemd unit)";
    case EMFILE:
      return "raise the limit on open files (ulimit -n, or LimitNOFILE in a systemd unit)";
    default:
      return "check that this kernel and sandbox support it";
  }
}

[[noreturn]] void throw_unusable(int error) {
  throw Failure(
      concat("io_uring is unusable (", std::generic_category().message(error), "): ", remedy_for(error)));
}

}  // namespace

// DEFER_TASKRUN is the newest feature that the loop uses, so a kernel that accepts it has the others.
std::optional<std::string> why_io_uring_is_unusable() {
  try {
    Ring ring(kKiB);
    ring.request(0, io_uring_prep_nop);
    ring.enter(Duration::zero());
    return std::nullopt;
  } catch (const Failure& failure) {
    return failure.what();
  }
}

Ring::Ring(size_t buffer_bytes) : buffer_bytes_(buffer_bytes) {
  const size_t bytes = kBufferRingBytes + (kBuffers * buffer_bytes);
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw_system_failure("cannot allocate receive buffers");
  memory_ = {static_cast<char*>(memory), Unmap{bytes}};
  for (unsigned index = 0; index < kBuffers; ++index) offer_buffer(index);

  io_uring_params parameters{.cq_entries = kCompletionEntries,
                             .flags = IORING_SETUP_CQSIZE | IORING_SETUP_SUBMIT_ALL |
                                      IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN};
  if (const int result = io_uring_queue_init_params(kSubmissionEntries, &ring_, &parameters); result < 0) {
    throw_unusable(-result);
  }
  io_uring_buf_reg registration{
      .ring_addr = reinterpret_cast<uintptr_t>(memory), .ring_entries = kBuffers, .bgid = kBufferGroup};
  if (const int result = io_uring_register_buf_ring(&ring_, &registration, 0); result < 0) {
    io_uring_queue_exit(&ring_);
    throw_unusable(-result);
  }
}

Ring::~Ring() {
  io_uring_queue_exit(&ring_);
}

void Ring::Unmap::operator()(char* memory) const {
  munmap(memory, bytes);
}

io_uring_sqe* Ring::next_entry() {
  while (io_uring_sq_space_left(&ring_) == 0) submit_and_reap(Duration::zero());
  return io_uring_get_sqe(&ring_);
}

void Ring::enter(Duration timeout) {
  size_t reaped = submit_and_reap(timeout);
  // A turn with only a few receives would pay for its wake-ups and batches over and over.
  for (size_t total = reaped; reaped >= kDeferredPerEnter && total < kBuffers; total += reaped) {
    reaped = submit_and_reap(Duration::zero());
  }
}

// liburing 2.3 cannot pass kEnterNoIowait, so this makes the system call that its submit functions would.
size_t Ring::submit_and_reap(Duration timeout) {
  io_uring_sq& submissions = ring_.sq;
  submissions.sqe_head = submissions.sqe_tail;
  io_uring_smp_store_release(submissions.ktail, submissions.sqe_tail);

  const int64_t nanoseconds = std::chrono::nanoseconds(timeout).count();
  __kernel_timespec limit{.tv_sec = nanoseconds / 1'000'000'000, .tv_nsec = nanoseconds % 1'000'000'000};
  const bool waits = timeout > Duration::zero();
  io_uring_getevents_arg argument{.ts = waits ? reinterpret_cast<uintptr_t>(&limit) : 0};
  const unsigned flags = IORING_ENTER_GETEVENTS | IORING_ENTER_EXT_ARG |
                         ((ring_.features & kFeatureNoIowait) != 0 ? kEnterNoIowait : 0);
  const int result = io_uring_enter2(ring_.ring_fd, io_uring_sq_ready(&ring_), waits ? 1 : 0, flags,
                                     reinterpret_cast<sigset_t*>(&argument), sizeof argument);
  if (result < 0 && result != -ETIME && result != -EINTR && result != -EAGAIN && result != -EBUSY) {
    throw_unusable(-result);
  }

  io_uring_cqe* entry = nullptr;
  unsigned head = 0;
  unsigned count = 0;
  io_uring_for_each_cqe(&ring_, head, entry) {
    completions_.push_back({entry->user_data, entry->res, entry->flags});
    ++count;
  }
  io_uring_cq_advance(&ring_, count);
  return count;
}

std::string_view Ring::received_bytes(const Completion& completion) const {
  return {buffer(completion.flags >> IORING_CQE_BUFFER_SHIFT), static_cast<size_t>(completion.result)};
}

char* Ring::buffer(unsigned index) const {
  return memory_.get() + kBufferRingBytes + (index * buffer_bytes_);
}

void Ring::offer_buffer(unsigned index) {
  io_uring_buf_ring_add(buffer_ring(), buffer(index), buffer_bytes_, index, io_uring_buf_ring_mask(kBuffers),
                        0);
  io_uring_buf_ring_advance(buffer_ring(), 1);
}

}  // namespace pssp::io
