#pragma once

#include <liburing.h>

#include <memory>
#include <string_view>
#include <vector>

#include "common/base/bytes.h"
#include "common/base/clock.h"

namespace pssp::io {

struct Completion {
  uint64_t key;
  int32_t result;
  uint32_t flags;

  // A multishot request can end with any completion, even one that has data.
  bool is_last() const { return (flags & IORING_CQE_F_MORE) == 0; }
  bool has_buffer() const { return (flags & IORING_CQE_F_BUFFER) != 0; }
};

// An io_uring, and the buffers that its receives choose from. Only the thread that made it may use it.
class Ring {
 public:
  static constexpr uint16_t kBufferGroup = 0;
  static constexpr unsigned kBuffers = 256;

  // Throws a Failure with the cause and the remedy.
  explicit Ring(size_t buffer_bytes);
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;
  // No request may still be using the caller's memory.
  ~Ring();

  // `prepare` fills in the entry. The completion carries `key`.
  template <typename Prepare>
  void request(uint64_t key, Prepare prepare) {
    io_uring_sqe* entry = next_entry();
    prepare(entry);
    io_uring_sqe_set_data64(entry, key);
  }

  // Submits, waits up to `timeout` for a completion, and adds those that are ready to completions().
  void enter(Duration timeout);
  // The caller removes those that it has handled.
  std::vector<Completion>& completions() { return completions_; }

  size_t buffer_bytes() const { return buffer_bytes_; }
  // For a completion that has a buffer.
  std::string_view received_bytes(const Completion& completion) const;
  void return_buffer(const Completion& completion) {
    offer_buffer(completion.flags >> IORING_CQE_BUFFER_SHIFT);
  }

 private:
  struct Unmap {
    void operator()(char* memory) const;
    size_t bytes;
  };

  io_uring_sqe* next_entry();
  // One system call. Returns how many completions it added.
  size_t submit_and_reap(Duration timeout);
  io_uring_buf_ring* buffer_ring() const { return reinterpret_cast<io_uring_buf_ring*>(memory_.get()); }
  char* buffer(unsigned index) const;
  void offer_buffer(unsigned index);

  const size_t buffer_bytes_;
  std::unique_ptr<char, Unmap> memory_;  // The buffer ring, then the buffers.
  io_uring ring_{};
  std::vector<Completion> completions_;
};

}  // namespace pssp::io
