#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "common/io/spsc_queue.h"

namespace pssp::messages {

// The one limit on the bytes that wait in buffers, over all threads (docs/cores.md).
class MemoryBudget {
 public:
  explicit MemoryBudget(uint64_t limit_bytes, size_t cores = 1) : cores_(cores) { set_limit(limit_bytes); }

  // Any thread.
  void set_limit(uint64_t bytes) { limit_.store(static_cast<int64_t>(bytes), std::memory_order_relaxed); }
  int64_t limit_bytes() const { return limit_.load(std::memory_order_relaxed); }
  int64_t used_bytes() const { return used_.load(std::memory_order_relaxed); }

 private:
  friend class MemoryAccount;

  alignas(io::kCacheLineBytes) std::atomic<int64_t> used_ = 0;
  std::atomic<int64_t> limit_ = 0;
  const size_t cores_;
};

// One thread's use of the budget. It counts in plain integers, and touches the shared ones once a turn. Bytes
// that move between threads may be charged by one and refunded by the other.
class MemoryAccount {
 public:
  explicit MemoryAccount(MemoryBudget& budget) : budget_(budget) { settle(); }

  void charge(size_t bytes) { used_ += static_cast<int64_t>(bytes); }
  void refund(size_t bytes) { used_ -= static_cast<int64_t>(bytes); }

  // Publishes this thread's changes, and learns of the others'.
  void settle() {
    if (used_ != settled_) budget_.used_.fetch_add(used_ - settled_, std::memory_order_relaxed);
    used_ = settled_ = budget_.used_bytes();
    limit_ = budget_.limit_bytes();
  }

  // Three quarters or more are in use, so those who already hold much get no more.
  bool is_tight() const { return used_ >= limit_ - limit_ / 4; }
  bool is_spent() const { return used_ > limit_; }
  bool has_room_for(size_t bytes) const { return used_ + static_cast<int64_t>(bytes) <= limit_; }
  // What may still be taken before half of the budget is in use. That much is there for whoever comes first.
  size_t spare_bytes() const { return static_cast<size_t>(std::max<int64_t>((limit_ / 2) - used_, 0)); }
  size_t used_bytes() const { return static_cast<size_t>(std::max<int64_t>(used_, 0)); }
  size_t limit_bytes() const { return limit_; }
  // The limit, divided among the cores. Some uses have a fixed part of it, so that they always get on.
  size_t core_share_bytes() const { return limit_bytes() / budget_.cores_; }

 private:
  MemoryBudget& budget_;
  int64_t used_ = 0;
  int64_t settled_ = 0;
  int64_t limit_ = 0;
};

}  // namespace pssp::messages
