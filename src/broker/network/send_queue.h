#pragma once

#include <list>
#include <memory>

#include "broker/messages/memory_budget.h"
#include "broker/messages/stats.h"
#include "broker/network/session_host.h"
#include "broker/network/work_budget.h"
#include "common/io/buffer_pool.h"
#include "common/wire/frame.h"

namespace pssp::network {

// A message's wire::Content::encoded, on its way to a subscription.
struct SharedContent {
  std::string_view bytes;
  bool has_headers;
  // Keeps the bytes in place, and has been charged for them. If it is null they are copied.
  const std::shared_ptr<const void>& owner;
};

// What one session has to send, in order. Replies and small messages are copied into the queue. Of a larger
// message it holds only a reference, so that any number of subscriptions cost one copy.
//
// The host seals the queue a piece at a time, and the next piece only when the socket has taken the last. The
// queue goes on counting sealed bytes until then.
class SendQueue {
 public:
  // With this much unsent that is no MESSAGE, the client's frames wait until it has read some.
  static constexpr size_t kMaxReplyBytes = 512 * kKiB;
  static constexpr size_t kMinLiveBufferBytes = 4 * kMiB;
  // From this size on, sealing bytes in a record of their own costs less than copying them does.
  static constexpr size_t kWorthARecordBytes = 12 * kKiB;
  // Below this size, a reference would save next to nothing.
  static constexpr size_t kWorthSharingBytes = 512;

  // What the send queues of one core have in common. It outlives them.
  struct Common {
    messages::MemoryAccount& memory;
    messages::Counters& counters;
    WorkBudget& work;
    io::BufferPool buffers;
    size_t backlog_bytes = 0;  // The sum over all queues.
    size_t backlogged_queues = 0;
  };

  SendQueue(Common& common, SessionHost& host, size_t max_payload_bytes);
  SendQueue(const SendQueue&) = delete;
  SendQueue& operator=(const SendQueue&) = delete;
  ~SendQueue() { discard(); }

  // ---- Adding

  // `write` appends frames to the ByteBuffer that it is given. A reply is always due in this turn.
  template <typename Writer>
  void add_reply(Writer write) {
    if (due_bytes_ == 0) common_.work.spend(WorkBudget::kSendCost);
    const size_t bytes = copy_in(write);
    later_.reply_bytes += bytes;
    due_bytes_ += bytes;
  }
  void add_error(const wire::Error& error, wire::Severity severity);
  void add_json(wire::FrameType type, const json::Object& body);

  // A message is what `write_head` appends to a ByteBuffer, followed by `body`. If `owner` is null, the body
  // is copied. `has_credit` says that the persistence thread's credit has paid for it.
  template <typename Writer>
  void add_message(Writer write_head, std::string_view body, const std::shared_ptr<const void>& owner,
                   bool has_credit) {
    ++common_.counters.messages_out;
    if (owner && !is_better_copied(body.size(), body.size())) {
      return add_reference(copy_in(write_head), body, owner, has_credit);
    }
    make_due(copy_in([&](ByteBuffer& out) {
      write_head(out);
      out.append(body);
    }));
  }

  // Takes `count` QoS 0 messages, ready to send, in one piece. Returns false, and takes nothing, if they are
  // better added one by one, as references.
  bool add_messages(std::string_view frames, size_t count);

  // ---- Limits

  // Whether there is room for QoS 0 messages of this size.
  bool has_room_for(size_t bytes) const {
    const messages::MemoryAccount& memory = common_.memory;
    if (memory.is_tight() && (is_lagging() || !memory.has_room_for(bytes))) return false;
    const size_t wanted = backlog_bytes() + bytes;
    return wanted <= two_messages_bytes_ || backlog_bytes() == 0 ||
           (wanted <= live_buffer_bytes() && common_.backlog_bytes <= memory.core_share_bytes());
  }
  // From half of the buffer for QoS 0 on, until it is down to a quarter.
  bool is_congested(bool was_congested) const {
    return backlog_bytes() > live_buffer_bytes() / (was_congested ? 4 : 2);
  }
  bool has_too_many_replies() const { return earlier_.reply_bytes + later_.reply_bytes > kMaxReplyBytes; }

  // Notes the delivery credit that comes back once all that was added so far has been sent.
  void add_cost(uint64_t bytes) { (backlog_bytes() == 0 ? earned_credit_ : later_.credit) += bytes; }
  // Whether enough credit has come back to be worth a command to the persistence thread.
  bool has_credit() const;
  uint64_t take_credit() { return std::exchange(earned_credit_, 0); }

  // For QoS 0 messages that found no room.
  void count_drops(uint64_t messages);
  uint64_t dropped() const { return dropped_; }

  // ---- Sending

  size_t unsealed_bytes() const { return unsealed_bytes_; }
  // What is unsealed, and what is sealed and unsent. Shared messages count in full.
  size_t backlog_bytes() const { return unsealed_bytes_ + unsent_bytes_; }
  // The socket has not taken all that earlier turns gave it.
  bool is_lagging() const { return unsent_bytes_ > 0 && sealed_in_turn_ != common_.work.turn(); }

  // How many of the unsealed bytes this turn has undertaken to send. The rest wait in the core's line of
  // senders, which adds to this when it gets to them.
  size_t due_bytes() const { return due_bytes_; }
  void add_due_bytes(size_t bytes) { due_bytes_ += bytes; }
  size_t take_due_bytes() { return std::exchange(due_bytes_, 0); }
  // How much may be sealed now. A client that stops reading keeps this much, so it depends on the memory
  // left.
  size_t sealing_room() const;

  // Removes the first `bytes` of what is unsealed, and passes them to seal(std::string_view) in parts that
  // are each worth a record. The caller then calls on_sealed().
  template <typename Seal>
  void take(size_t bytes, Seal seal);
  // `plain_bytes` of frames, taken from the queue or sealed at once, have become `socket_bytes`.
  void on_sealed(size_t plain_bytes, size_t socket_bytes);
  void on_sent(size_t socket_bytes);
  // Drops everything, since the socket is gone.
  void discard();

 private:
  // The body of a message whose head is in `copied_`.
  struct Reference {
    size_t copied_ahead;  // How many bytes of `copied_` come between the reference before and this one.
    std::string_view bytes;
    std::shared_ptr<const void> owner;
  };

  // What some stretch of the backlog holds.
  struct Tally {
    uint64_t reply_bytes = 0;
    uint64_t credit = 0;
  };

  static constexpr size_t kGatheredBytes = 64 * kKiB;  // The largest record.

  // Returns how many bytes `write` added.
  template <typename Writer>
  size_t copy_in(Writer write) {
    if (copied_.capacity() == 0) copied_ = common_.buffers.take();
    const size_t before = copied_.size();
    write(copied_);
    const size_t bytes = copied_.size() - before;
    common_.memory.charge(bytes);
    common_.work.spend(bytes);
    set_backlog(unsealed_bytes_ + bytes, unsent_bytes_);
    if (due_bytes_ == 0) host_.attend();
    return bytes;
  }

  void set_backlog(size_t unsealed_bytes, size_t unsent_bytes) {
    const size_t before = backlog_bytes();
    unsealed_bytes_ = unsealed_bytes;
    unsent_bytes_ = unsent_bytes;
    common_.backlog_bytes += backlog_bytes() - before;
    if (before == 0) ++common_.backlogged_queues;
    if (backlog_bytes() == 0) --common_.backlogged_queues;
  }

  void make_due(size_t bytes) {
    if (sends_in_this_turn()) due_bytes_ += bytes;
  }
  // The first call in a turn takes one of the stage's sockets.
  bool sends_in_this_turn() {
    return due_bytes_ > 0 || (unsent_bytes_ > 0 ? !is_lagging() : common_.work.take_socket());
  }

  // For messages of `each_bytes` that make `total_bytes` together.
  bool is_better_copied(size_t each_bytes, size_t total_bytes) const {
    return each_bytes < kWorthSharingBytes ||
           (each_bytes < kWorthARecordBytes && backlog_bytes() + total_bytes <= kGatheredBytes &&
            total_bytes <= common_.memory.spare_bytes());
  }
  void add_reference(size_t head_bytes, std::string_view body, const std::shared_ptr<const void>& owner,
                     bool has_credit);

  size_t live_buffer_bytes() const;
  // The longest piece at the front of the queue that lies in one place, and the removal of its first `bytes`.
  std::string_view front() const;
  void pop_front(size_t bytes);
  void count_as_sent(size_t plain_bytes);

  Common& common_;
  SessionHost& host_;
  const size_t two_messages_bytes_;  // Two of the largest, for which a backlog of QoS 0 always has room.

  ByteBuffer copied_;
  std::list<Reference> references_;
  size_t copied_among_references_ = 0;  // The sum of their `copied_ahead`.
  size_t unsealed_bytes_ = 0;
  size_t due_bytes_ = 0;

  size_t unsent_bytes_ = 0;        // Sealed, and not yet taken by the socket.
  size_t unsent_plain_bytes_ = 0;  // The frames that those were made from.
  uint64_t sealed_in_turn_ = 0;    // When the oldest of them were sealed.

  // The backlog is tallied in two stretches, which takes no list. When the earlier one has been sent, its
  // tally is settled, and all that is left becomes the earlier one.
  size_t earlier_bytes_ = 0;
  Tally earlier_;
  Tally later_;
  uint64_t earned_credit_ = 0;
  uint64_t dropped_ = 0;
};

template <typename Seal>
void SendQueue::take(size_t bytes, Seal seal) {
  ByteBuffer gathered;
  while (bytes > 0) {
    const std::string_view part = front().substr(0, bytes);
    bytes -= part.size();
    const bool stands_alone = part.size() >= kWorthARecordBytes || (bytes == 0 && gathered.empty());
    if (!gathered.empty() && (stands_alone || gathered.size() + part.size() > kGatheredBytes)) {
      seal(gathered.view());
      gathered.clear();
    }
    if (stands_alone) {
      seal(part);
    } else {
      if (gathered.capacity() == 0) gathered = common_.buffers.take();
      gathered.append(part);
    }
    pop_front(part.size());
  }
  if (!gathered.empty()) seal(gathered.view());
  common_.buffers.recycle(gathered);
}

}  // namespace pssp::network
