#include "broker/network/input_buffer.h"

namespace pssp::network {
namespace {

// The read that completes a frame may bring this much of the next: a whole read, and the record before it.
constexpr size_t kOverhangBytes = 128 * kKiB;

}  // namespace

Obstacle InputBuffer::make_room_for(size_t frame_bytes, Uploads::Share& share, const Waiter& session) {
  const Obstacle obstacle = room_.ask_for(frame_bytes, share, session);
  if (obstacle == Obstacle::none) bytes_.reserve(frame_bytes - bytes_.size() + kOverhangBytes);
  return obstacle;
}

void InputBuffer::tidy() {
  // A busy connection keeps a roomy buffer from one read to the next, but only while memory is plentiful.
  const size_t slack_bytes = std::min(kOverhangBytes, parts_.memory.spare_bytes() / 64);
  if (bytes_.empty()) {
    parts_.input_buffers.recycle(bytes_);
  } else if (!room_.is_held() && bytes_.capacity() > (2 * bytes_.size()) + slack_bytes + 64) {
    ByteBuffer roomy = std::exchange(bytes_, ByteBuffer(bytes_.view()));
    parts_.input_buffers.recycle(roomy);
  }
  parts_.memory.refund(charged_bytes_);
  charged_bytes_ = bytes_.capacity();
  parts_.memory.charge(charged_bytes_);
}

void InputBuffer::discard() {
  bytes_.clear();
  room_.reset();
  tidy();
}

}  // namespace pssp::network
