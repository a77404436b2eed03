#pragma once

#include <list>

#include "broker/network/storage_feed.h"
#include "broker/network/work_budget.h"
#include "common/base/clock.h"
#include "common/io/line.h"

namespace pssp::network {

// Decides in which order one core's QoS 1 publishes go to the persistence thread, so that principals are
// served fairly. That thread stores them as they come, so whatever has been sent to it stands in everybody's
// way.
//
// Therefore little is sent at a time: so much for the core, and less for each principal. The rest is parked
// here, and the principals that have something parked are served in rotation. A principal with nothing
// unanswered never waits. Parking, unlike not reading, leaves a connection's PINGs, acknowledgements and QoS
// 0 flowing.
class PublishQueue {
 public:
  // Some publishes, and the size of their contents.
  struct Load {
    uint64_t messages = 0;
    uint64_t bytes = 0;

    void add(const Load& other) { *this = {messages + other.messages, bytes + other.bytes}; }
    void remove(const Load& other) { *this = {messages - other.messages, bytes - other.bytes}; }
    bool is_below(const Load& limit) const { return messages < limit.messages && bytes < limit.bytes; }
    uint64_t memory_bytes() const { return bytes + (messages * sizeof(messages::QueuedPublish)); }
  };

  // How much may have been sent and be unanswered. A principal that has the core to itself may use all of it.
  static const Load kCoreLimit;
  static const Load kPrincipalLimit;
  // For how long one publish of a second principal keeps the core shared.
  static constexpr std::chrono::seconds kSharedFor{10};

  // One principal's publishes on this core. It must not be destroyed before its sessions have been released,
  // unless the core is stopping.
  class Share {
   public:
    const Load& parked() const { return parked_; }

   private:
    friend class PublishQueue;

    Load sent_;
    Load parked_;
    std::list<messages::PublishBatch> portions_;  // What is parked. Each turn of the rotation sends one.
    io::Line<Share>::Place place_;
  };

  PublishQueue(StorageFeed& storage, WorkBudget& work) : storage_(storage), work_(work) {}

  void add(Share& share, const messages::QueuedPublish& publish, std::string_view content, Instant now) {
    if (&share != last_share_) note_other_principal(share, now);
    const Load load{1, content.size()};
    unanswered_.add(load);
    hurried_until_ = now + kHurriedFor;
    if (share.parked_.messages > 0 || !may_send(share, now)) return park(share, publish, content);
    storage_.add_publish(publish, content);
    share.sent_.add(load);
    sent_.add(load);
  }

  // The persistence thread has answered `load` of the share's publishes.
  void on_answered(Share& share, const Load& load);
  // One stage of the turn: sends what is parked, as far as there is room. Says whether it ran out of time.
  bool send_parked(Instant now);

  // All that is sent or parked.
  const Load& unanswered() const { return unanswered_; }
  // Whether clients have published lately, and so little that the length of a turn is what they wait for.
  bool is_in_a_hurry(Instant now) const { return now < hurried_until_ && unanswered_.is_below(kLightLoad); }

 private:
  static const Load kLightLoad;
  // Long enough that a device which sends ten chunks a second always meets short turns.
  static constexpr std::chrono::milliseconds kHurriedFor{250};

  bool has_room(const Share& share, Instant now) const {
    return share.sent_.is_below(kPrincipalLimit) || now >= shared_until_;
  }
  bool may_send(const Share& share, Instant now) const {
    if (!storage_.takes_publishes()) return false;
    return share.sent_.messages == 0 ||
           (rotation_.empty() && sent_.is_below(kCoreLimit) && has_room(share, now));
  }
  void note_other_principal(const Share& share, Instant now) {
    if (last_share_ != nullptr) shared_until_ = now + kSharedFor;
    last_share_ = &share;
  }
  [[gnu::noinline]] void park(Share& share, const messages::QueuedPublish& publish, std::string_view content);
  void send_portion(Share& share);

  StorageFeed& storage_;
  WorkBudget& work_;
  io::Line<Share> rotation_;  // Those that have something parked, and do not wait for answers of their own.
  Load sent_;
  Load unanswered_;
  const Share* last_share_ = nullptr;  // The last to publish. It is only compared, and may be gone.
  Instant shared_until_;
  Instant hurried_until_;
};

inline constexpr PublishQueue::Load PublishQueue::kCoreLimit{16'384, 16 * kMiB};
inline constexpr PublishQueue::Load PublishQueue::kPrincipalLimit{2048, 2 * kMiB};
inline constexpr PublishQueue::Load PublishQueue::kLightLoad{256, 256 * kKiB};

}  // namespace pssp::network
