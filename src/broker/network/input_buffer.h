#pragma once

#include <span>

#include "broker/network/session_parts.h"

namespace pssp::network {

// What a session has received and not yet handled. It charges the memory budget for its capacity, and holds
// no memory while it is empty.
class InputBuffer {
 public:
  explicit InputBuffer(SessionParts& parts) : parts_(parts), room_(parts.uploads) {}
  InputBuffer(const InputBuffer&) = delete;
  InputBuffer& operator=(const InputBuffer&) = delete;
  ~InputBuffer() { parts_.memory.refund(charged_bytes_); }

  // The buffer to append to. Call tidy() or discard() afterwards.
  ByteBuffer& for_appending() {
    if (bytes_.capacity() == 0) bytes_ = parts_.input_buffers.take();
    return bytes_;
  }
  std::string_view view() const { return bytes_.view(); }
  std::span<char> span() { return {bytes_.data(), bytes_.size()}; }

  // Drops whole frames that have been handled.
  void consume(size_t bytes) {
    bytes_.consume(bytes);
    if (bytes > 0) room_.reset();
  }

  // These two are for the incomplete frame at the front.
  bool lacks_room_for(size_t frame_bytes) const {
    return frame_bytes > Uploads::kSmallFrameBytes && !room_.is_held();
  }
  // Returns what `session` has to wait for, if anything.
  Obstacle make_room_for(size_t frame_bytes, Uploads::Share& share, const Waiter& session);

  // Gives back the capacity that is not needed, and brings the charge up to date.
  void tidy();
  void discard();

  size_t charged_bytes() const { return charged_bytes_; }
  // The frame at the front is a large one that has been given its room.
  bool holds_upload() const { return room_.is_held(); }

 private:
  SessionParts& parts_;
  ByteBuffer bytes_;
  size_t charged_bytes_ = 0;
  Uploads::Room room_;
};

}  // namespace pssp::network
