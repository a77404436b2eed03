#pragma once

#include "broker/network/resources.h"
#include "common/wire/frame.h"

namespace pssp::network {

// What one session has to send. Frames are staged here during a turn, and then sealed together; the outbox
// goes on counting them until the socket has taken them.
class Outbox {
 public:
  // With this much unsent that is no MESSAGE, the client's frames wait until it has read some.
  static constexpr size_t kMaxReplyBytes = 512 * kKiB;
  static constexpr size_t kMinLiveBufferBytes = 4 * kMiB;
  // From here on, a record of their own costs frames less than a copy does.
  static constexpr size_t kWorthARecordBytes = 12 * kKiB;

  Outbox(Resources& resources, SessionHost& host, size_t max_payload_bytes);
  Outbox(const Outbox&) = delete;
  Outbox& operator=(const Outbox&) = delete;
  ~Outbox() { discard(); }

  // `write` appends frames to the ByteBuffer that it is given.
  template <typename Writer>
  void add_reply(Writer write) {
    staged_tally_.reply_bytes += stage(write);
  }
  void add_error(const wire::Error& error, wire::Severity severity);
  void add_json(wire::FrameType type, const json::Object& body);

  void add_message(uint32_t subscription_id, const wire::DeliveryStamp& stamp, std::string_view content,
                   bool has_headers) {
    stage([&](ByteBuffer& out) { wire::append_message(out, subscription_id, stamp, content, has_headers); });
    ++resources_.counters.messages_out;
  }

  // QoS 0 MESSAGE frames that other sessions may get too.
  void add_messages(std::string_view frames, size_t count);

  // The delivery credit that comes back once all that was added so far has been sent.
  void add_cost(uint64_t bytes) { (staged_.empty() ? earned_credit_ : staged_tally_.credit) += bytes; }
  // What is worth giving back now, or 0.
  uint64_t take_credit();

  // For a QoS 0 message. When memory is tight, only a client that keeps up has room.
  bool has_room_for(size_t bytes) const {
    if (resources_.memory.is_tight() && (is_lagging() || !resources_.memory.has_room_for(bytes)))
      return false;
    return backlog_bytes() + bytes <= live_buffer_bytes_ || backlog_bytes() == 0;
  }
  // From half of the buffer on, until it is down to a quarter.
  bool is_congested(bool was_congested) const {
    return backlog_bytes() > live_buffer_bytes_ / (was_congested ? 4 : 2);
  }
  bool has_too_many_replies() const {
    return staged_tally_.reply_bytes + later_.reply_bytes + marked_.reply_bytes > kMaxReplyBytes;
  }

  void count_drops(uint64_t messages);
  uint64_t dropped() const { return dropped_; }

  std::string_view staged() const { return staged_.view(); }
  // What was staged has become `socket_bytes`.
  void hand_over(size_t socket_bytes);
  void on_sent(size_t socket_bytes);
  // The socket is gone.
  void discard();

  size_t backlog_bytes() const { return staged_.size() + unsent_bytes_; }
  // The socket has not taken all that earlier turns gave it.
  bool is_lagging() const { return unsent_bytes_ > 0; }

 private:
  // What some stretch of the output holds.
  struct Tally {
    uint64_t reply_bytes = 0;
    uint64_t credit = 0;
  };

  template <typename Writer>
  size_t stage(Writer write) {
    if (staged_.capacity() == 0) {
      staged_ = resources_.output_buffers.take();
      host_.attend();
    }
    const size_t before = staged_.size();
    write(staged_);
    const size_t bytes = staged_.size() - before;
    resources_.memory.charge(bytes);
    resources_.turn_output_bytes += bytes;
    return bytes;
  }

  void move_mark();

  Resources& resources_;
  SessionHost& host_;
  const size_t live_buffer_bytes_;
  ByteBuffer staged_;
  size_t unsent_bytes_ = 0;

  // The unsent bytes are two stretches, so that tallying them takes no list: those up to a mark, and the
  // later.
  size_t bytes_to_mark_ = 0;
  Tally marked_;
  Tally later_;
  Tally staged_tally_;
  uint64_t earned_credit_ = 0;
  uint64_t dropped_ = 0;
};

}  // namespace pssp::network
