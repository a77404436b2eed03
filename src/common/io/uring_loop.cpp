#include <poll.h>

#include <deque>

#include "common/base/failure.h"
#include "common/io/backends.h"
#include "common/io/line.h"
#include "common/io/ring.h"

namespace pssp::io {
namespace {

// Methods of a socket only note what is wanted. collect() turns that into requests, so a turn's sends, and
// the wait for the next turn, are one system call.
class UringLoop final : public EventLoop {
 public:
  UringLoop(const LoopOptions& options, Doorbell& doorbell)
      : EventLoop(options, doorbell), ring_(options.receive_buffer_bytes), doorbell_fd_(doorbell.fd()) {
    arm_doorbell();
  }

  // The kernel may use a closed socket's buffers until its last completion.
  ~UringLoop() override {
    PSSP_CHECK(sockets_ == closed_sockets_);
    while (sockets_ > 0) poll(Clock::now() + std::chrono::milliseconds(1));
  }

  SocketPtr attach(UniqueFd fd, SocketHandler& handler) override {
    SocketPtr socket(new UringSocket(*this, std::move(fd), handler));
    ++sockets_;
    socket->resume_reading();
    return socket;
  }

 private:
  // The low bits of a request's key. The others are a socket's address, or a watch's ID.
  enum class Kind : uint64_t { cancel, doorbell, watch, receive, send, detach };
  static constexpr uint64_t kKindBits = 3;
  static constexpr uint64_t kKindMask = (1 << kKindBits) - 1;

  // A multishot receive takes all that the kernel has, so a socket that was paused, and probably will be
  // again, gets this many buffers one at a time.
  static constexpr uint8_t kSingleReceivesAfterPause = 16;
  static constexpr size_t kCancelsPerTurn = 256;

  class UringSocket final : public Socket {
   public:
    UringSocket(UringLoop& loop, UniqueFd fd, SocketHandler& handler)
        : Socket(std::move(fd), handler, loop.buffers()), loop_(loop) {}

    void flush() override { mark_changed(); }

    void pause_reading() override {
      paused_ = true;
      single_receives_ = kSingleReceivesAfterPause;
      mark_changed();
    }

    void resume_reading() override {
      paused_ = false;
      mark_changed();
    }

    void detach() override {
      detaching_ = true;
      mark_changed();
    }

    // Makes the requests that the socket's state calls for. True once it is closed and has none left.
    bool catch_up() {
      changed_ = false;
      const bool leaving = handler_ == nullptr || detaching_;
      if (leaving || paused_ || input_ended_) {
        cancel(receive_, Kind::receive);
      } else if (receive_ == Request::none && !starved_) {
        start_receive();
      }
      if (!leaving) {
        if (send_ == Request::none) start_send();
        return false;
      }
      cancel(send_, Kind::send);
      if (receive_ != Request::none || send_ != Request::none || handing_back_) return false;
      if (handler_ == nullptr) return !starved_;
      // Handlers are called for completions only, so ask for one.
      loop_.ring_.request(key(Kind::detach), io_uring_prep_nop);
      handing_back_ = true;
      return false;
    }

    void on_receive(const Completion& completion) {
      if (completion.is_last()) {
        receive_ = Request::none;
        multishot_place_.leave();
        mark_changed();
      }
      if (completion.result > 0) {
        served_ = true;
        if (handler_ != nullptr) handler_->on_received(loop_.ring_.received_bytes(completion));
      } else if (completion.result == -ENOBUFS) {
        starved_ = true;
        served_ ? loop_.starved_.push_back(this) : loop_.starved_.push_front(this);
      } else if (completion.result != -ECANCELED) {
        input_ended_ = true;
        if (handler_ != nullptr) handler_->on_input_ended(-completion.result);
      }
    }

    void on_send(const Completion& completion) {
      send_ = Request::none;
      mark_changed();
      complete_send(completion.result);
    }

    void on_detach() {
      handing_back_ = false;
      handler_ != nullptr ? complete_detach() : mark_changed();
    }

    // The receive is made again once it has ended.
    void end_multishot() {
      multishot_place_.leave();
      cancel(receive_, Kind::receive);
    }

    void end_starvation() {
      starved_ = false;
      mark_changed();
    }

   private:
    enum class Request : uint8_t { none, in_flight, cancelled };

    uint64_t key(Kind kind) const { return reinterpret_cast<uintptr_t>(this) | static_cast<uint64_t>(kind); }

    // The descriptor stays open until the requests have ended: closing it would not end them.
    void close() override {
      handler_ = nullptr;
      closed_ = true;
      ++loop_.closed_sockets_;
      mark_changed();
    }

    void mark_changed() {
      // One that has been detached waits for its owner to close it.
      if (handler_ == nullptr && !closed_) return;
      if (!changed_) loop_.changed_.push_back(this);
      changed_ = true;
    }

    void start_receive() {
      loop_.ring_.request(key(Kind::receive), [&](io_uring_sqe* entry) {
        if (single_receives_ > 0 || loop_.reads_sparingly()) {
          if (single_receives_ > 0) --single_receives_;
          io_uring_prep_recv(entry, fd_.get(), nullptr, loop_.ring_.buffer_bytes(), 0);
        } else {
          io_uring_prep_recv_multishot(entry, fd_.get(), nullptr, 0, 0);
          multishot_place_.join(loop_.multishots_, *this);
        }
        entry->flags |= IOSQE_BUFFER_SELECT;
        entry->buf_group = Ring::kBufferGroup;
      });
      receive_ = Request::in_flight;
      served_ = false;
    }

    // One at a time: a short send followed by a whole one would corrupt the stream.
    void start_send() {
      const std::string_view bytes = next_to_send();
      if (bytes.empty()) return;
      loop_.ring_.request(key(Kind::send), [&](io_uring_sqe* entry) {
        io_uring_prep_send(entry, fd_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
      });
      send_ = Request::in_flight;
    }

    void cancel(Request& request, Kind kind) {
      if (request != Request::in_flight) return;
      loop_.cancel(key(kind));
      request = Request::cancelled;
    }

    UringLoop& loop_;
    Line<UringSocket>::Place multishot_place_;
    Request receive_ = Request::none;
    Request send_ = Request::none;
    uint8_t single_receives_ = 0;
    bool changed_ = false;
    bool paused_ = false;
    bool input_ended_ = false;
    bool served_ = false;   // The present receive has had a buffer.
    bool starved_ = false;  // It waits for buffers.
    bool detaching_ = false;
    bool handing_back_ = false;
    bool closed_ = false;
  };

  static uint64_t key_of(Kind kind, uint32_t id = 0) {
    return (uint64_t{id} << kKindBits) | static_cast<uint64_t>(kind);
  }

  static UringSocket& socket_of(const Completion& completion) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel carries the address as an integer.
    return *reinterpret_cast<UringSocket*>(completion.key & ~kKindMask);
  }

  // A multishot poll reports each write to the eventfd, which therefore never has to be read.
  void arm_doorbell() {
    ring_.request(key_of(Kind::doorbell),
                  [&](io_uring_sqe* entry) { io_uring_prep_poll_multishot(entry, doorbell_fd_, POLLIN); });
  }

  void arm_watch(uint32_t id, int fd) override {
    ring_.request(key_of(Kind::watch, id),
                  [&](io_uring_sqe* entry) { io_uring_prep_poll_add(entry, fd, POLLIN); });
  }

  void cancel_watch(uint32_t id, int /*fd*/) override { cancel(key_of(Kind::watch, id)); }

  void cancel(uint64_t key) {
    ring_.request(key_of(Kind::cancel), [&](io_uring_sqe* entry) { io_uring_prep_cancel64(entry, key, 0); });
  }

  bool has_backlog() { return !received_.empty() || !ring_.completions().empty(); }

  bool collect(Duration timeout) override {
    feed_starved();
    if (reads_sparingly()) end_multishots();
    for (UringSocket* socket : changed_) {
      if (!socket->catch_up()) continue;
      delete socket;
      --sockets_;
      --closed_sockets_;
    }
    changed_.clear();
    ring_.enter(has_backlog() || !starved_.empty() ? Duration::zero() : timeout);
    return has_backlog();
  }

  // Each one's completion ends the next wait, so the rest follow without delay.
  void end_multishots() {
    for (size_t count = 0; count < kCancelsPerTurn && !multishots_.empty(); ++count) {
      multishots_.front().end_multishot();
    }
  }

  // Makes new receives for the sockets that ran out of buffers. Those that got nothing last time are first,
  // so that a fast sender cannot keep the buffers to itself.
  void feed_starved() {
    if (received_.size() > Ring::kBuffers / 2) return;
    for (size_t room = Ring::kBuffers - received_.size(); room > 0 && !starved_.empty(); --room) {
      starved_.front()->end_starvation();
      starved_.pop_front();
    }
  }

  // Input that exceeds the turn's allowance waits in `received_`, and the other completions overtake it.
  void dispatch() override {
    std::vector<Completion>& completions = ring_.completions();
    // NOLINTNEXTLINE(modernize-loop-convert): a request that finds the ring full adds to the list.
    for (size_t i = 0; i < completions.size(); ++i) handle(completions[i]);
    completions.clear();

    auto next = received_.begin();
    for (; next != received_.end() && may_deliver_input(); ++next) {
      count_input(std::max(next->result, 0));
      socket_of(*next).on_receive(*next);
      if (next->has_buffer()) ring_.return_buffer(*next);
    }
    received_.erase(received_.begin(), next);
  }

  void handle(Completion completion) {
    switch (static_cast<Kind>(completion.key & kKindMask)) {
      case Kind::receive:
        return received_.push_back(completion);
      case Kind::send:
        return socket_of(completion).on_send(completion);
      case Kind::detach:
        return socket_of(completion).on_detach();
      case Kind::watch:
        return on_watch_ready(static_cast<uint32_t>(completion.key >> kKindBits));
      case Kind::doorbell:
        if (completion.is_last()) arm_doorbell();
        return;
      case Kind::cancel:
        return;
    }
  }

  Ring ring_;
  const int doorbell_fd_;
  std::vector<UringSocket*> changed_;
  std::vector<Completion> received_;
  std::deque<UringSocket*> starved_;
  Line<UringSocket> multishots_;  // The sockets that have a multishot receive.
  size_t sockets_ = 0;
  size_t closed_sockets_ = 0;  // The loop owns these, until their last completion.
};

}  // namespace

std::unique_ptr<EventLoop> make_uring_loop(const LoopOptions& options, Doorbell& doorbell) {
  return std::make_unique<UringLoop>(options, doorbell);
}

}  // namespace pssp::io
