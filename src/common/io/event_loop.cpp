#include "common/io/event_loop.h"

#include <ctime>

#include "common/io/backends.h"

namespace pssp::io {
namespace {

// Small enough that a turn's input and output stay in the cache, and that nobody waits long for the next.
constexpr size_t kTurnInputBytes = 256 * kKiB;
constexpr Duration kLongestSleep = std::chrono::hours(1);
// A wait that ends this late was not merely held up by other threads: the process or the machine stood still.
constexpr Duration kLateWakeUp = std::chrono::milliseconds(100);

}  // namespace

std::string_view to_string(Backend backend) {
  return backend == Backend::io_uring ? "io_uring" : "epoll";
}

std::unique_ptr<EventLoop> EventLoop::create(const LoopOptions& options, Doorbell& doorbell) {
  return options.backend == Backend::io_uring ? make_uring_loop(options, doorbell)
                                              : make_epoll_loop(options, doorbell);
}

EventLoop::EventLoop(const LoopOptions& options, Doorbell& doorbell)
    : doorbell_(doorbell), busy_poll_(options.busy_poll) {}

void EventLoop::poll(Instant deadline) {
  deadline = std::min(deadline, arm_watches());
  if (busy_poll_ == Duration::zero() || !spin(deadline)) {
    const Instant now = Clock::now();
    const bool sleeps = deadline > now && doorbell_.announce_sleep();
    collect(sleeps ? std::min(deadline - now, kLongestSleep) : Duration::zero());
  }
  doorbell_.begin_turn();
  const Instant previous_turn = now_;
  now_ = Clock::now();
  if (now_ - kLateWakeUp > std::max(deadline, previous_turn)) time_paused_ += now_ - previous_turn;
  input_allowance_ = kTurnInputBytes;
  dispatch();
}

bool EventLoop::spin(Instant deadline) {
  const auto has_work = [&] { return collect(Duration::zero()) || doorbell_.has_rung(); };
  // The first look also does the sending, which is work.
  if (has_work()) return true;
  const Instant start = Clock::now();
  const Instant end = std::min(deadline, start + busy_poll_);
  Instant now = start;
  while (now < end && !has_work()) now = Clock::now();
  spin_time_ += now - start;
  return now < end;
}

Duration EventLoop::busy_time() const {
  timespec cpu{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &cpu);
  const Duration total = std::chrono::seconds(cpu.tv_sec) + std::chrono::nanoseconds(cpu.tv_nsec);
  return std::max(total - spin_time_, Duration::zero());
}

Instant EventLoop::arm_watches() {
  Instant next = kNever;
  for (Watch* watch : watches_) {
    if (watch->armed_) continue;
    if (watch->not_before_ > now_) {
      next = std::min(next, watch->not_before_);
    } else {
      arm_watch(watch->id_, watch->fd_);
      watch->armed_ = true;
    }
  }
  return next;
}

void EventLoop::on_watch_ready(uint32_t id) {
  const auto found = std::find_if(watches_.begin(), watches_.end(), [&](Watch* w) { return w->id_ == id; });
  if (found == watches_.end()) return;
  Watch& watch = **found;
  watch.armed_ = false;
  if (watch.not_before_ <= now_) watch.on_readable_();
}

Watch::Watch(EventLoop& loop, int fd, std::function<void()> on_readable)
    : loop_(loop), fd_(fd), id_(++loop.last_watch_id_), on_readable_(std::move(on_readable)) {
  loop_.watches_.push_back(this);
}

Watch::~Watch() {
  loop_.cancel_watch(id_, fd_);
  std::erase(loop_.watches_, this);
}

}  // namespace pssp::io
