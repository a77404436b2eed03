#pragma once

#include <memory>
#include <string_view>

#include "common/base/byte_buffer.h"
#include "common/base/file.h"
#include "common/io/buffer_pool.h"

namespace pssp::io {

// What happens to a socket. The calls come from EventLoop::poll() alone, never from a method of Socket, and a
// handler may do anything in them, closing the socket included.
class SocketHandler {
 public:
  // `bytes` last until this returns.
  virtual void on_received(std::string_view bytes) = 0;
  // Nothing more will be received. `error` is an errno, or 0 if the peer closed its sending side.
  virtual void on_input_ended(int error) = 0;
  // unsent_bytes() has fallen by `bytes`. After a failed send all output is discarded, and reported here just
  // the same.
  virtual void on_sent(size_t /*bytes*/) {}
  // Nothing more can reach the peer; `error` is an errno. on_input_ended() follows whatever the peer did
  // send, so only a handler that pauses reading needs this. It comes again for each later send.
  virtual void on_send_failed(int /*error*/) {}
  // The answer to Socket::detach(), and the last call. The Socket is still to be destroyed.
  virtual void on_detached(UniqueFd /*fd*/, ByteBuffer /*unsent*/) {}

 protected:
  ~SocketHandler() = default;
};

// A connected stream socket on an EventLoop. It holds no buffer while it has nothing to send.
class Socket {
 public:
  // Closes at once, whatever is unsent, and the handler hears no more. The loop frees the object once the
  // kernel has let go of its buffers.
  struct Closer {
    void operator()(Socket* socket) const { socket->close(); }
  };

  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;

  // Append to this, then flush(). The owner bounds it.
  ByteBuffer& output() {
    if (queued_.capacity() == 0) queued_ = pool_.take();
    return queued_;
  }
  size_t unsent_bytes() const { return sending_.size() + queued_.size(); }
  // What the kernel has taken, and the peer has not yet. It moves as soon as the peer reads, whereas the
  // kernel takes more only once a third of its buffer is free. It costs a system call.
  size_t bytes_in_kernel() const;

  // The output leaves with the next poll(), in order.
  virtual void flush() = 0;

  // Flushes, and closes the sending side once everything has left.
  void finish_sending() {
    finishing_ = true;
    flush();
  }

  // What the kernel has already received for the loop still arrives after a pause.
  virtual void pause_reading() = 0;
  virtual void resume_reading() = 0;

  // Takes the socket off the loop without losing a byte: what was already received still arrives, and then
  // on_detached() gives back the descriptor and the unsent output. Call nothing else afterwards.
  virtual void detach() = 0;

 protected:
  Socket(UniqueFd fd, SocketHandler& handler, BufferPool& pool)
      : fd_(std::move(fd)), handler_(&handler), pool_(pool) {}
  ~Socket() = default;

  virtual void close() = 0;

  // The bytes to send next, which stay in place until complete_send(). When there are none, this is also
  // where finish_sending() takes effect.
  std::string_view next_to_send();
  // `result` is a count of bytes, or a negated errno.
  void complete_send(ssize_t result);
  void complete_detach();

  UniqueFd fd_;
  SocketHandler* handler_;  // Null once closed or detached.

 private:
  BufferPool& pool_;
  ByteBuffer sending_;  // The kernel may be reading it.
  ByteBuffer queued_;
  bool finishing_ = false;
};

// It must not outlive its loop.
using SocketPtr = std::unique_ptr<Socket, Socket::Closer>;

}  // namespace pssp::io
