#pragma once

#include <atomic>
#include <bit>
#include <memory>
#include <optional>

#include "common/base/failure.h"

namespace pssp::io {

inline constexpr size_t kCacheLineBytes = 64;

// A bounded lock-free queue for exactly one pushing thread and one popping thread. Each index has one writer
// and its own cache line, and the other side rereads it only when the queue looks full or empty.
template <typename T>
class SpscQueue {
 public:
  // `capacity` is a power of two.
  explicit SpscQueue(size_t capacity)
      : capacity_(capacity), slots_(std::make_unique<std::optional<T>[]>(capacity)) {
    PSSP_CHECK(std::has_single_bit(capacity));
  }

  // Producer only. When the queue is full, `item` is left as it was.
  bool try_push(T& item) {
    const size_t tail = tail_.load(std::memory_order_relaxed);
    if (tail - known_head_ == capacity_) {
      known_head_ = head_.load(std::memory_order_acquire);
      if (tail - known_head_ == capacity_) return false;
    }
    slot(tail).emplace(std::move(item));
    tail_.store(tail + 1, std::memory_order_release);
    return true;
  }

  // Consumer only.
  std::optional<T> try_pop() {
    const size_t head = head_.load(std::memory_order_relaxed);
    if (head == known_tail_) {
      known_tail_ = tail_.load(std::memory_order_acquire);
      if (head == known_tail_) return std::nullopt;
    }
    std::optional<T> item = std::move(slot(head));
    slot(head).reset();
    head_.store(head + 1, std::memory_order_release);
    return item;
  }

  // Any thread. It may be out of date by the time it returns.
  size_t size() const {
    const size_t head = head_.load(std::memory_order_acquire);
    return tail_.load(std::memory_order_acquire) - head;
  }

 private:
  std::optional<T>& slot(size_t index) { return slots_[index & (capacity_ - 1)]; }

  const size_t capacity_;
  const std::unique_ptr<std::optional<T>[]> slots_;

  alignas(kCacheLineBytes) std::atomic<size_t> tail_ = 0;
  size_t known_head_ = 0;

  alignas(kCacheLineBytes) std::atomic<size_t> head_ = 0;
  size_t known_tail_ = 0;
};

}  // namespace pssp::io
