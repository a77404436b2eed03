#include "broker/network/send_queue.h"

#include <algorithm>

namespace pssp::network {
namespace {

// What a reference takes, with its node in the list.
constexpr size_t kReferenceBytes = 64;
// However little memory is left, a socket that has taken everything gets this much more. So no client that
// reads ever waits for memory that others hold.
constexpr size_t kLeastPieceBytes = 2 * kKiB;

}  // namespace

SendQueue::SendQueue(Common& common, SessionHost& host, size_t max_payload_bytes)
    : common_(common),
      host_(host),
      two_messages_bytes_(2 * (max_payload_bytes + wire::kMaxPublishOverheadBytes)) {}

void SendQueue::add_error(const wire::Error& error, wire::Severity severity) {
  common_.work.spend(WorkBudget::kJsonCost);
  add_reply([&](ByteBuffer& out) { wire::append_error(out, error, severity); });
}

void SendQueue::add_json(wire::FrameType type, const json::Object& body) {
  common_.work.spend(WorkBudget::kJsonCost);
  add_reply([&](ByteBuffer& out) { wire::append_json_frame(out, type, body); });
}

bool SendQueue::add_messages(std::string_view frames, size_t count) {
  if (frames.size() >= kWorthARecordBytes && unsealed_bytes_ == 0 && frames.size() <= sealing_room() &&
      sends_in_this_turn() && host_.seal_at_once(frames)) {
    common_.work.spend(frames.size());
  } else if (is_better_copied(frames.size() / count, frames.size())) {
    make_due(copy_in([&](ByteBuffer& out) { out.append(frames); }));
  } else {
    return false;
  }
  common_.counters.messages_out += count;
  return true;
}

void SendQueue::add_reference(size_t head_bytes, std::string_view body,
                              const std::shared_ptr<const void>& owner, bool has_credit) {
  references_.push_back({copied_.size() - copied_among_references_, body, owner});
  copied_among_references_ = copied_.size();
  set_backlog(unsealed_bytes_ + body.size(), unsent_bytes_);
  common_.memory.charge(kReferenceBytes);
  common_.work.spend(WorkBudget::kVisitCost);
  // Credit bounds what waits at QoS 1, so that can be left to the line of senders. At QoS 0 nothing but the
  // work budget keeps a publisher from outrunning the core, and overflowing the queues of clients that keep
  // up.
  if (has_credit) return;
  make_due(head_bytes + body.size());
  common_.work.spend(body.size());
}

size_t SendQueue::live_buffer_bytes() const {
  return std::max(kMinLiveBufferBytes, two_messages_bytes_ + messages::kDeliveryCreditBytes);
}

bool SendQueue::has_credit() const {
  return earned_credit_ >= messages::kDeliveryCreditBytes / 4 && !(common_.memory.is_tight() && is_lagging());
}

void SendQueue::count_drops(uint64_t messages) {
  dropped_ += messages;
  common_.work.spend(WorkBudget::kFrameCost);
  host_.attend();
}

// While less than half of the budget is in use, a queue may take an eighth of the rest of that half. Apart
// from that, the queues that have a backlog share a sixteenth of the budget.
size_t SendQueue::sealing_room() const {
  if (is_lagging()) return 0;
  const messages::MemoryAccount& memory = common_.memory;
  const size_t even_share = memory.core_share_bytes() / 16 / std::max<size_t>(common_.backlogged_queues, 1);
  const size_t room = std::max({memory.spare_bytes() / 8, even_share, kLeastPieceBytes});
  return room - std::min(room, unsent_bytes_);
}

std::string_view SendQueue::front() const {
  if (references_.empty()) return copied_.view();
  const Reference& next = references_.front();
  return next.copied_ahead > 0 ? copied_.view().substr(0, next.copied_ahead) : next.bytes;
}

void SendQueue::pop_front(size_t bytes) {
  set_backlog(unsealed_bytes_ - bytes, unsent_bytes_);
  if (!references_.empty()) {
    Reference& next = references_.front();
    if (next.copied_ahead == 0) {
      next.bytes.remove_prefix(bytes);
      if (!next.bytes.empty()) return;
      references_.pop_front();
      return common_.memory.refund(kReferenceBytes);
    }
    next.copied_ahead -= bytes;
    copied_among_references_ -= bytes;
  }
  copied_.consume(bytes);
  common_.memory.refund(bytes);
  if (copied_.empty()) common_.buffers.recycle(copied_);
}

void SendQueue::on_sealed(size_t plain_bytes, size_t socket_bytes) {
  if (unsent_bytes_ == 0) sealed_in_turn_ = common_.work.turn();
  unsent_plain_bytes_ += plain_bytes;
  set_backlog(unsealed_bytes_, unsent_bytes_ + socket_bytes);
  common_.memory.charge(socket_bytes);
  if (earlier_bytes_ == 0) count_as_sent(0);
}

void SendQueue::on_sent(size_t socket_bytes) {
  set_backlog(unsealed_bytes_, unsent_bytes_ - socket_bytes);
  common_.memory.refund(socket_bytes);
  if (unsent_bytes_ == 0) count_as_sent(std::exchange(unsent_plain_bytes_, 0));
}

void SendQueue::count_as_sent(size_t plain_bytes) {
  earlier_bytes_ -= std::min(plain_bytes, earlier_bytes_);
  if (earlier_bytes_ > 0) return;
  earned_credit_ += earlier_.credit;
  earlier_ = std::exchange(later_, {});
  earlier_bytes_ = unsealed_bytes_ + unsent_plain_bytes_;
  if (earlier_bytes_ > 0) return;
  earned_credit_ += earlier_.credit;
  earlier_ = {};
}

void SendQueue::discard() {
  while (unsealed_bytes_ > 0) pop_front(front().size());
  due_bytes_ = earlier_bytes_ = 0;
  on_sent(unsent_bytes_);
}

}  // namespace pssp::network
