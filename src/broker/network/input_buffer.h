#pragma once

#include <span>

#include "broker/network/uploads.h"
#include "common/io/buffer_pool.h"

namespace pssp::network {

// What a session has received and not yet handled. It charges the memory budget for its capacity, and holds
// no memory while it is empty.
class InputBuffer {
 public:
  InputBuffer(messages::MemoryAccount& memory, io::BufferPool& pool, Uploads& uploads, Uploads::Share& share)
      : memory_(memory), pool_(pool), room_(uploads, share) {}
  InputBuffer(const InputBuffer&) = delete;
  InputBuffer& operator=(const InputBuffer&) = delete;
  ~InputBuffer() { memory_.refund(charged_bytes_); }

  // The buffer to append to. Call tidy() or discard() afterwards.
  ByteBuffer& for_appending() {
    if (bytes_.capacity() == 0) bytes_ = pool_.take();
    return bytes_;
  }
  std::string_view view() const { return bytes_.view(); }
  std::span<char> span() { return {bytes_.data(), bytes_.size()}; }

  // Drops whole frames that have been handled.
  void consume(size_t bytes) {
    bytes_.consume(bytes);
    if (bytes > 0) room_.reset();
  }

  // For the incomplete frame at the front. Returns what `session` has to wait for, if anything.
  Obstacle make_room_for(size_t frame_bytes, const Waiter& session) {
    if (frame_bytes <= Uploads::kSmallFrameBytes || room_.is_held()) return Obstacle::none;
    return admit(frame_bytes, session);
  }

  // Gives back the capacity that is not needed, and brings the charge up to date.
  void tidy();
  void discard();

  size_t charged_bytes() const { return charged_bytes_; }
  // The frame at the front is a large one that has been given its room.
  bool holds_upload() const { return room_.is_held(); }

 private:
  Obstacle admit(size_t frame_bytes, const Waiter& session);

  messages::MemoryAccount& memory_;
  io::BufferPool& pool_;
  ByteBuffer bytes_;
  size_t charged_bytes_ = 0;
  Uploads::Room room_;
};

}  // namespace pssp::network
