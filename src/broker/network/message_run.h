#pragma once

#include "broker/messages/memory_budget.h"
#include "common/io/buffer_pool.h"
#include "common/wire/frame.h"

namespace pssp::network {

// What a QoS 0 message from an MQTT client has beside its content. Only MQTT subscriptions make use of it.
struct LiveTraits {
  uint64_t origin = 0;          // MqttTerms::origin, on the publisher's own core. Otherwise 0.
  uint32_t expiry_seconds = 0;  // 0 for none.

  bool operator==(const LiveTraits&) const = default;
};

// Consecutive QoS 0 messages with the same traits, for the same subscriptions. They are kept as PSSP's
// MESSAGE frames, from which any other format is made once. Each subscription takes them in one piece, or
// keeps references to their contents, which never change.
class MessageRun {
 public:
  // Enough for all the messages of one record, and little enough to stay in the cache.
  static constexpr size_t kMaxBytes = 128 * kKiB;

  explicit MessageRun(messages::MemoryAccount& memory) : memory_(memory) {}
  MessageRun(const MessageRun&) = delete;
  MessageRun& operator=(const MessageRun&) = delete;
  ~MessageRun() { memory_.refund(charged_bytes_); }

  // An empty run has room for anything.
  bool has_room_for(std::string_view content) const {
    return frames_.size() + kContentAt + content.size() <= kMaxBytes || empty();
  }

  // For an empty run. `number` is one that no other run of this core has had.
  void begin(uint64_t number, const LiveTraits& traits) {
    number_ = number;
    traits_ = traits;
  }

  void add(std::string_view content, bool has_headers) {
    wire::append_message(frames_, subscription_id_, {}, content, has_headers);
    ++count_;
  }

  // For a run that others keep, instead of clear(): charges the memory budget until the run is destroyed.
  void charge() {
    charged_bytes_ = frames_.capacity();
    memory_.charge(charged_bytes_);
  }

  void clear() {
    if (frames_.capacity() > io::BufferPool::kMaxBufferBytes) frames_ = {};
    frames_.clear();
    count_ = 0;
  }

  uint64_t number() const { return number_; }
  const LiveTraits& traits() const { return traits_; }
  bool empty() const { return count_ == 0; }
  size_t count() const { return count_; }
  size_t bytes() const { return frames_.size(); }

  // The frames, addressed to one subscription. They are good until the next call.
  std::string_view frames_for(uint32_t subscription_id) {
    if (subscription_id != subscription_id_) {
      subscription_id_ = subscription_id;
      for_each_frame([&](char* frame, const wire::FrameHeader& /*header*/) {
        store_be(frame + wire::kFrameHeaderBytes, subscription_id);
      });
    }
    return frames_.view();
  }

  // Calls visit(content, has_headers).
  template <typename Visitor>
  void for_each_message(Visitor visit) {
    for_each_frame([&](const char* frame, const wire::FrameHeader& header) {
      visit(std::string_view(frame + kContentAt, header.body_bytes - sizeof subscription_id_),
            (header.flags & wire::flag::kHeaders) != 0);
    });
  }

 private:
  static constexpr size_t kContentAt = wire::kFrameHeaderBytes + sizeof(uint32_t);

  template <typename Visitor>
  void for_each_frame(Visitor visit) {
    for (char *frame = frames_.data(), *end = frame + frames_.size(); frame != end;) {
      const wire::FrameHeader header = wire::read_frame_header(frame);
      visit(frame, header);
      frame += wire::kFrameHeaderBytes + header.body_bytes;
    }
  }

  messages::MemoryAccount& memory_;
  ByteBuffer frames_;
  uint64_t number_ = 0;
  LiveTraits traits_;
  size_t count_ = 0;
  size_t charged_bytes_ = 0;
  uint32_t subscription_id_ = 0;  // The one that the frames are addressed to now.
};

}  // namespace pssp::network
