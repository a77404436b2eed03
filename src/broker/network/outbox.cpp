#include "broker/network/outbox.h"

#include <algorithm>

namespace pssp::network {

Outbox::Outbox(Resources& resources, SessionHost& host, size_t max_payload_bytes)
    : resources_(resources),
      host_(host),
      live_buffer_bytes_(std::max(
          kMinLiveBufferBytes,
          (2 * (max_payload_bytes + wire::kMaxPublishOverheadBytes)) + messages::kDeliveryCreditBytes)) {}

void Outbox::add_error(const wire::Error& error, wire::Severity severity) {
  add_reply([&](ByteBuffer& out) { wire::append_error(out, error, severity); });
}

void Outbox::add_json(wire::FrameType type, const json::Object& body) {
  add_reply([&](ByteBuffer& out) { wire::append_json_frame(out, type, body); });
}

void Outbox::add_messages(std::string_view frames, size_t count) {
  resources_.counters.messages_out += count;
  // What is sealed counts as lagging until it is sent, which costs messages when memory is tight.
  if (frames.size() >= kWorthARecordBytes && staged_.empty() && !resources_.memory.is_tight() &&
      host_.seal_at_once(frames)) {
    resources_.turn_output_bytes += frames.size();
  } else {
    stage([&](ByteBuffer& out) { out.append(frames); });
  }
}

uint64_t Outbox::take_credit() {
  if (earned_credit_ < messages::kDeliveryCreditBytes / 4) return 0;
  if (resources_.memory.is_tight() && is_lagging()) return 0;
  return std::exchange(earned_credit_, 0);
}

void Outbox::count_drops(uint64_t messages) {
  dropped_ += messages;
  host_.attend();
}

void Outbox::hand_over(size_t socket_bytes) {
  resources_.memory.refund(staged_.size());
  resources_.memory.charge(socket_bytes);
  resources_.output_buffers.recycle(staged_);
  unsent_bytes_ += socket_bytes;
  later_.reply_bytes += staged_tally_.reply_bytes;
  later_.credit += staged_tally_.credit;
  staged_tally_ = {};
  move_mark();
}

void Outbox::on_sent(size_t socket_bytes) {
  resources_.memory.refund(socket_bytes);
  unsent_bytes_ -= socket_bytes;
  bytes_to_mark_ -= std::min(socket_bytes, bytes_to_mark_);
  move_mark();
}

void Outbox::move_mark() {
  if (bytes_to_mark_ > 0) return;
  earned_credit_ += marked_.credit;
  marked_ = std::exchange(later_, {});
  bytes_to_mark_ = unsent_bytes_;
  if (unsent_bytes_ == 0) earned_credit_ += std::exchange(marked_, {}).credit;
}

void Outbox::discard() {
  hand_over(0);
  on_sent(unsent_bytes_);
}

}  // namespace pssp::network
