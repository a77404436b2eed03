#pragma once

#include <cstdint>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "common/base/clock.h"

namespace pssp::io {

template <typename Subject>
class Timer;

// One thread's deadlines. It reads no clock, and it outlives its timers. `Subject` is what a timer stands
// for, such as a pointer to the timer's owner, or a callback:
//
//   loop.poll(timers.next_deadline());
//   while (const auto connection = timers.take_due(loop.now())) (*connection)->attend();
//
// Timers with equal deadlines fall due in the order in which they were set, so a seeded run repeats exactly.
// It is a binary heap in which each timer knows its place: a change costs O(log n) and allocates nothing.
template <typename Subject>
class TimerQueue {
 public:
  TimerQueue() = default;
  TimerQueue(const TimerQueue&) = delete;
  TimerQueue& operator=(const TimerQueue&) = delete;

  // kNever if no timer is set.
  Instant next_deadline() const { return heap_.empty() ? kNever : heap_.front().deadline; }
  // How many timers are set.
  size_t size() const { return heap_.size(); }

  // Cancels the earliest timer that is due at `now`, if there is one, and returns a copy of its subject. The
  // caller may therefore set or destroy any timer, this one included.
  std::optional<Subject> take_due(Instant now) {
    if (heap_.empty() || heap_.front().deadline > now) return std::nullopt;
    Timer<Subject>& timer = *heap_.front().timer;
    timer.cancel();
    return timer.subject_;
  }

 private:
  friend class Timer<Subject>;

  struct Entry {
    Instant deadline;
    uint64_t sequence;  // Orders equal deadlines.
    Timer<Subject>* timer;

    bool precedes(const Entry& other) const {
      return std::tie(deadline, sequence) < std::tie(other.deadline, other.sequence);
    }
  };

  void set(Timer<Subject>& timer, Instant deadline) {
    if (!timer.is_set()) {
      timer.place_ = heap_.size();
      heap_.emplace_back();
    }
    sift({deadline, ++last_sequence_, &timer}, timer.place_);
  }

  void remove(size_t place) {
    const Entry last = heap_.back();
    heap_.pop_back();
    if (place < heap_.size()) sift(last, place);
  }

  // Moves the vacant `place` up or down the heap to where `entry` belongs, and puts it there.
  void sift(const Entry& entry, size_t place) {
    while (place > 0 && entry.precedes(heap_[(place - 1) / 2])) {
      const size_t parent = (place - 1) / 2;
      put(heap_[parent], place);
      place = parent;
    }
    for (size_t child = (2 * place) + 1; child < heap_.size(); child = (2 * place) + 1) {
      if (child + 1 < heap_.size() && heap_[child + 1].precedes(heap_[child])) ++child;
      if (!heap_[child].precedes(entry)) break;
      put(heap_[child], place);
      place = child;
    }
    put(entry, place);
  }

  void put(const Entry& entry, size_t place) {
    heap_[place] = entry;
    entry.timer->place_ = place;
  }

  std::vector<Entry> heap_;
  uint64_t last_sequence_ = 0;
};

// One deadline in a TimerQueue. It falls due at most once each time it is set, and is cancelled when it is
// destroyed.
template <typename Subject>
class Timer {
 public:
  explicit Timer(TimerQueue<Subject>& queue, Subject subject = {})
      : queue_(queue), subject_(std::move(subject)) {}
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer() { cancel(); }

  // Replaces any earlier deadline. kNever cancels.
  void set(Instant deadline) { deadline == kNever ? cancel() : queue_.set(*this, deadline); }

  // The same, with another subject, such as the next callback.
  void set(Instant deadline, Subject subject) {
    subject_ = std::move(subject);
    set(deadline);
  }

  // For a deadline that traffic keeps putting off: a timer that is set earlier stays as it is, which costs
  // one comparison. It then falls due too early, so its owner checks the real deadline and sets it again.
  void set_no_later_than(Instant latest) {
    if (latest < deadline()) set(latest);
  }

  void cancel() {
    if (is_set()) queue_.remove(place_);
    place_ = kNowhere;
  }

  bool is_set() const { return place_ != kNowhere; }
  // kNever unless it is set.
  Instant deadline() const { return is_set() ? queue_.heap_[place_].deadline : kNever; }

 private:
  friend class TimerQueue<Subject>;

  static constexpr size_t kNowhere = SIZE_MAX;

  TimerQueue<Subject>& queue_;
  Subject subject_;
  size_t place_ = kNowhere;  // In the queue's heap.
};

}  // namespace pssp::io
