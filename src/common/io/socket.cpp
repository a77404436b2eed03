#include "common/io/socket.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <cerrno>

namespace pssp::io {

size_t Socket::bytes_in_kernel() const {
  int bytes = 0;
  return ioctl(fd_.get(), SIOCOUTQ, &bytes) == 0 ? static_cast<size_t>(bytes) : 0;
}

std::string_view Socket::next_to_send() {
  if (!sending_.empty()) return sending_.view();
  if (queued_.empty()) {
    pool_.recycle(queued_);
    if (finishing_) shutdown(fd_.get(), SHUT_WR);
    finishing_ = false;
  }
  sending_.swap(queued_);
  return sending_.view();
}

void Socket::complete_send(ssize_t result) {
  if (result == -EAGAIN || result == -EINTR || result == -ECANCELED) return;
  const size_t bytes = result >= 0 ? static_cast<size_t>(result) : unsent_bytes();
  if (result >= 0) {
    sending_.consume(bytes);
  } else {
    // The stream now has a hole, so no later send may succeed. This also ends the input.
    shutdown(fd_.get(), SHUT_RDWR);
    sending_.clear();
    pool_.recycle(queued_);
  }
  if (sending_.empty()) pool_.recycle(sending_);
  if (handler_ != nullptr) handler_->on_sent(bytes);
  if (handler_ != nullptr && result < 0) handler_->on_send_failed(static_cast<int>(-result));
}

void Socket::complete_detach() {
  sending_.append(queued_.view());
  pool_.recycle(queued_);
  std::exchange(handler_, nullptr)->on_detached(std::move(fd_), std::move(sending_));
}

}  // namespace pssp::io
