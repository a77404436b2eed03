#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/base/clock.h"
#include "common/io/doorbell.h"
#include "common/io/socket.h"

namespace pssp::io {

enum class Backend { io_uring, epoll };

std::string_view to_string(Backend backend);

// Tries out everything that the io_uring backend needs. Empty if it works, else one line with cause and
// remedy.
std::optional<std::string> why_io_uring_is_unusable();

struct LoopOptions {
  Backend backend = Backend::epoll;
  Duration busy_poll{};  // How long to spin before sleeping.
  // The size of each of io_uring's receive buffers. Even a short read makes a page of a larger one resident.
  size_t receive_buffer_bytes = 16 * kKiB;
};

class Watch;

// One thread's sockets. The thread that creates it is the only one that may use it. Its turn is:
//
//   loop->poll(next_deadline);
//   drain the pipes, run the timers that are due at loop->now(), flush the sockets and pipes
class EventLoop {
 public:
  // `doorbell` is this thread's, and outlives the loop. Throws a Failure.
  static std::unique_ptr<EventLoop> create(const LoopOptions& options, Doorbell& doorbell);
  virtual ~EventLoop() = default;

  // Starts reading a connected, non-blocking socket.
  virtual SocketPtr attach(UniqueFd fd, SocketHandler& handler) = 0;

  // Sends what was flushed; waits for an event, the doorbell or `deadline`; begins the doorbell's turn; and
  // calls the handlers, with a bounded amount of input. It may return early with nothing done.
  void poll(Instant deadline);

  // From a handler: leaves the remaining input for the next poll().
  void end_turn_early() { input_allowance_ = 0; }

  // While this is set, a socket is read once in each turn, so little more arrives after pause_reading().
  // Otherwise io_uring takes all that the kernel has for a socket, which is quicker, and may be megabytes.
  void read_sparingly(bool sparingly) { reads_sparingly_ = sparingly; }

  // When the last wait ended.
  Instant now() const { return now_; }
  // How long the thread has stood still in all, as under SIGSTOP or in a paused virtual machine. Whoever
  // times a peer should add what this grows by, since the peer's bytes may be waiting unread. When the pause
  // began is unknown, so all the time since the turn before it counts.
  Duration time_paused() const { return time_paused_; }
  // The thread's CPU time so far, without what went into busy polling. It costs a system call.
  Duration busy_time() const;
  // The spare buffers for the output of this loop's sockets.
  BufferPool& buffers() { return buffers_; }

 protected:
  EventLoop(const LoopOptions& options, Doorbell& doorbell);

  // Starts the sends and collects events, waiting up to `timeout` unless some are there already. Says whether
  // there is anything to dispatch.
  virtual bool collect(Duration timeout) = 0;
  virtual void dispatch() = 0;

  // Asks for one call of on_watch_ready(id), when `fd` is readable.
  virtual void arm_watch(uint32_t id, int fd) = 0;
  virtual void cancel_watch(uint32_t id, int fd) = 0;
  void on_watch_ready(uint32_t id);

  bool reads_sparingly() const { return reads_sparingly_; }
  bool may_deliver_input() const { return input_allowance_ > 0; }
  void count_input(size_t bytes) { input_allowance_ -= std::min(bytes, input_allowance_); }

 private:
  friend class Watch;

  // Arms the watches that are not put off, and returns when the next of the others is due.
  Instant arm_watches();
  // Polls without sleeping, for up to `busy_poll_`. Says whether it found work.
  bool spin(Instant deadline);

  Doorbell& doorbell_;
  const Duration busy_poll_;
  BufferPool buffers_;
  std::vector<Watch*> watches_;
  uint32_t last_watch_id_ = 0;
  size_t input_allowance_ = 0;
  bool reads_sparingly_ = false;
  Instant now_ = Clock::now();
  Duration spin_time_{};
  Duration time_paused_{};
};

// Calls back from poll() while a descriptor, such as a signalfd, is readable. A loop has only a few.
class Watch {
 public:
  // The loop and `fd` outlive this, and the callback does not destroy it.
  Watch(EventLoop& loop, int fd, std::function<void()> on_readable);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch();

  // No call comes before `until`. kNever pauses, and a time that has passed resumes.
  void put_off(Instant until) { not_before_ = until; }

 private:
  friend class EventLoop;

  EventLoop& loop_;
  const int fd_;
  const uint32_t id_;
  std::function<void()> on_readable_;
  Instant not_before_;
  bool armed_ = false;
};

}  // namespace pssp::io
