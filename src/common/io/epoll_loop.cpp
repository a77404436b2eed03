#include <sys/epoll.h>
#include <sys/socket.h>

#include <array>

#include "common/base/failure.h"
#include "common/io/backends.h"

namespace pssp::io {
namespace {

// Level-triggered, with one read for each ready socket a turn, so that none can starve the others.
class EpollLoop final : public EventLoop {
 public:
  EpollLoop(const LoopOptions& options, Doorbell& doorbell)
      : EventLoop(options, doorbell), epoll_(epoll_create1(EPOLL_CLOEXEC)) {
    // Edge-triggered, so that the eventfd never has to be read.
    if (!epoll_ || !control(EPOLL_CTL_ADD, doorbell.fd(), EPOLLIN | EPOLLET, watch_key(kDoorbellId))) {
      throw_system_failure("cannot set up epoll");
    }
  }

  SocketPtr attach(UniqueFd fd, SocketHandler& handler) override {
    SocketPtr socket(new EpollSocket(*this, std::move(fd), handler));
    socket->resume_reading();
    return socket;
  }

 private:
  static constexpr uint32_t kDoorbellId = 0;
  static constexpr size_t kReadBytes = 64 * kKiB;

  class EpollSocket final : public Socket {
   public:
    EpollSocket(EpollLoop& loop, UniqueFd fd, SocketHandler& handler)
        : Socket(std::move(fd), handler, loop.buffers()), loop_(loop) {}

    void flush() override { mark_changed(); }
    void pause_reading() override { set_paused(true); }
    void resume_reading() override { set_paused(false); }

    void detach() override {
      detaching_ = true;
      mark_changed();
    }

    // Does what has been asked for since the last turn. Says whether it called the handler.
    bool catch_up() {
      changed_ = false;
      if (handler_ == nullptr) return false;
      if (detaching_) {
        watch_for(0);
        complete_detach();
        return true;
      }
      const bool sent = !full_ && send_all();
      if (!is_active()) return sent;
      const bool reads = !paused_ && !input_ended_;
      if (watch_for((reads ? uint32_t{EPOLLIN} : 0) | (full_ ? uint32_t{EPOLLOUT} : 0))) return sent;
      // The kernel has no room to watch it, so it has to fail.
      const int error = errno;
      full_ = false;
      complete_send(-error);
      if (is_active() && !input_ended_) end_input(error);
      return true;
    }

    void on_ready(uint32_t events) {
      if (full_ && (events & (EPOLLOUT | EPOLLERR | EPOLLHUP)) != 0) {
        full_ = false;
        mark_changed();
      }
      if (is_active() && !paused_ && !input_ended_ && (events & ~uint32_t{EPOLLOUT}) != 0) receive();
    }

   private:
    bool is_active() const { return handler_ != nullptr && !detaching_; }

    void close() override {
      watch_for(0);
      fd_.reset();
      handler_ = nullptr;
      loop_.closed_.emplace_back(this);
    }

    void set_paused(bool paused) {
      paused_ = paused;
      mark_changed();
    }

    void mark_changed() {
      if (handler_ == nullptr || changed_) return;
      changed_ = true;
      loop_.changed_.push_back(this);
    }

    // With nothing to wait for it leaves the set, since a hang-up is reported whether asked for or not.
    bool watch_for(uint32_t events) {
      if (events == watched_) return true;
      const int operation = watched_ == 0 ? EPOLL_CTL_ADD : events == 0 ? EPOLL_CTL_DEL : EPOLL_CTL_MOD;
      if (!loop_.control(operation, fd_.get(), events, {.ptr = this})) return false;
      watched_ = events;
      return true;
    }

    bool send_all() {
      bool tried = false;
      while (is_active() && !full_) {
        const std::string_view bytes = next_to_send();
        if (bytes.empty()) break;
        const ssize_t sent = send(fd_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
        const ssize_t result = sent < 0 ? -errno : sent;
        full_ = result == -EAGAIN || (result >= 0 && static_cast<size_t>(result) < bytes.size());
        complete_send(result);
        tried = true;
      }
      return tried;
    }

    void receive() {
      char* buffer = loop_.read_buffer_.get();
      const ssize_t bytes = recv(fd_.get(), buffer, kReadBytes, MSG_DONTWAIT);
      if (bytes > 0) {
        loop_.count_input(bytes);
        handler_->on_received({buffer, static_cast<size_t>(bytes)});
      } else if (bytes == 0 || (errno != EAGAIN && errno != EINTR)) {
        end_input(bytes == 0 ? 0 : errno);
      }
    }

    void end_input(int error) {
      input_ended_ = true;
      mark_changed();
      handler_->on_input_ended(error);
    }

    EpollLoop& loop_;
    uint32_t watched_ = 0;
    bool changed_ = false;
    bool paused_ = false;
    bool input_ended_ = false;
    bool full_ = false;  // The kernel's send buffer.
    bool detaching_ = false;
  };

  // Odd, unlike the address of a socket.
  static epoll_data_t watch_key(uint32_t id) { return {.u64 = (uint64_t{id} << 1) | 1}; }

  bool control(int operation, int fd, uint32_t events, epoll_data_t key) {
    epoll_event event{.events = events, .data = key};
    return epoll_ctl(epoll_.get(), operation, fd, &event) == 0;
  }

  void arm_watch(uint32_t id, int fd) override {
    const uint32_t events = EPOLLIN | EPOLLONESHOT;
    if (!control(EPOLL_CTL_MOD, fd, events, watch_key(id)) &&
        !control(EPOLL_CTL_ADD, fd, events, watch_key(id))) {
      throw_system_failure("cannot add a descriptor to epoll");
    }
  }

  void cancel_watch(uint32_t /*id*/, int fd) override { control(EPOLL_CTL_DEL, fd, 0, {}); }

  bool collect(Duration timeout) override {
    bool called_handlers = false;
    // NOLINTNEXTLINE(modernize-loop-convert): handlers add to the list.
    for (size_t i = 0; i < changed_.size(); ++i) called_handlers |= changed_[i]->catch_up();
    changed_.clear();
    if (next_event_ < event_count_) return true;

    closed_.clear();
    const auto milliseconds =
        called_handlers ? 0 : std::chrono::ceil<std::chrono::milliseconds>(timeout).count();
    const int count =
        epoll_wait(epoll_.get(), events_.data(), events_.size(), static_cast<int>(milliseconds));
    if (count < 0 && errno != EINTR) throw_system_failure("epoll_wait failed");
    next_event_ = 0;
    event_count_ = std::max(count, 0);
    return called_handlers || event_count_ > 0;
  }

  void dispatch() override {
    while (next_event_ < event_count_ && may_deliver_input()) {
      const epoll_event event = events_[next_event_++];
      if ((event.data.u64 & 1) != 0) {
        on_watch_ready(static_cast<uint32_t>(event.data.u64 >> 1));
      } else {
        static_cast<EpollSocket*>(event.data.ptr)->on_ready(event.events);
      }
    }
  }

  UniqueFd epoll_;
  const std::unique_ptr<char[]> read_buffer_ = std::make_unique_for_overwrite<char[]>(kReadBytes);
  std::array<epoll_event, 512> events_{};
  size_t event_count_ = 0;
  size_t next_event_ = 0;
  std::vector<EpollSocket*> changed_;
  std::vector<std::unique_ptr<EpollSocket>> closed_;  // Kept while `events_` or `changed_` may name them.
};

}  // namespace

std::unique_ptr<EventLoop> make_epoll_loop(const LoopOptions& options, Doorbell& doorbell) {
  return std::make_unique<EpollLoop>(options, doorbell);
}

}  // namespace pssp::io
