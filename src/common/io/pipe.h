#pragma once

#include <deque>

#include "common/io/doorbell.h"
#include "common/io/spsc_queue.h"

namespace pssp::io {

// One direction between two threads: an SPSC queue that wakes its receiver, and never blocks or drops.
//
// What does not fit waits with the sender, which calls flush() each turn and is woken when there is room. The
// sender bounds that backlog, by taking on no new work for this pipe while is_backed_up().
template <typename T>
class Pipe {
 public:
  Pipe(size_t capacity, Doorbell& sender, Doorbell& receiver)
      : queue_(capacity), sender_(sender), receiver_(receiver) {}

  // Sender only.
  void send(T item) {
    add(std::move(item));
    ring();
  }

  // Sender only. The two halves of send(), for items that go to one receiver through several pipes. On a
  // shared CPU it may run as soon as it is rung, and would need a turn for each.
  void add(T item) {
    if (backlog_.empty() && queue_.try_push(item)) return;
    backlog_.push_back(std::move(item));
    flush();
  }
  void ring() { receiver_.ring(); }

  // Sender only.
  void flush() {
    if (backlog_.empty()) return;
    // Asking first means that room made after the last push below is always announced.
    wants_room_.exchange(true, std::memory_order_acq_rel);
    const size_t waiting = backlog_.size();
    while (!backlog_.empty() && queue_.try_push(backlog_.front())) backlog_.pop_front();
    if (backlog_.size() < waiting) receiver_.ring();
  }

  // Sender only.
  bool is_backed_up() const { return !backlog_.empty(); }
  // Sender only. How many items wait with the sender.
  size_t backlog() const { return backlog_.size(); }

  // Receiver only. A receiver that stops before the pipe is empty must not go to sleep.
  std::optional<T> receive() {
    std::optional<T> item = queue_.try_pop();
    if (item && wants_room_.exchange(false, std::memory_order_acq_rel)) sender_.ring();
    return item;
  }

  // Any thread.
  size_t depth() const { return queue_.size(); }

 private:
  SpscQueue<T> queue_;
  Doorbell& sender_;
  Doorbell& receiver_;
  std::deque<T> backlog_;
  alignas(kCacheLineBytes) std::atomic<bool> wants_room_ = false;
};

}  // namespace pssp::io
