#pragma once

#include "broker/network/pssp/subscriptions.h"
#include "common/base/clock.h"

namespace pssp::network {

// One session's publishing: permission, the window of unacknowledged publishes, and refusals at QoS 0.
class Publisher {
 public:
  // The window while memory is tight.
  static constexpr size_t kTightWindowBytes = 64 * kKiB;

  Publisher(const messages::Terms& terms, const Services& services, Outbox& outbox)
      : terms_(terms), services_(services), outbox_(outbox) {}
  Publisher(const Publisher&) = delete;
  Publisher& operator=(const Publisher&) = delete;
  ~Publisher() { services_.resources.memory.refund(unsettled_bytes_); }

  // Whether the window has room for one more at QoS 1. An empty one always has, so nobody waits for memory
  // that others hold.
  bool has_window() const {
    if (unsettled_ == 0) return true;
    const messages::MemoryAccount& memory = services_.resources.memory;
    if (memory.is_tight() && (memory.is_spent() || unsettled_bytes_ >= kTightWindowBytes)) return false;
    return unsettled_ < terms_.max_unacked_publishes && unsettled_bytes_ < terms_.max_unacked_bytes;
  }

  // False if the next one has to wait until the mesh is no longer backed up.
  bool publish(const wire::Publish& publish, Instant now);
  // After consecutive calls of publish(), and before the bytes of any of them move.
  void end_stretch() {
    permitted_topic_ = {};
    services_.router.end_run();
  }
  // Takes publishes out of the window, whatever became of them.
  void on_answered(uint32_t count, uint64_t content_bytes);

  // How many went to the persistence thread.
  uint64_t queued() const { return queued_; }

 private:
  messages::Verdict judge(const wire::Publish& publish);
  [[gnu::noinline]] bool is_permitted(std::string_view topic);
  [[gnu::noinline]] void refuse_live(messages::Verdict verdict, std::string_view topic, Instant now);

  const messages::Terms& terms_;
  const Services& services_;
  Outbox& outbox_;
  std::string_view permitted_topic_;  // The last of this stretch, which the next is likely to repeat.
  size_t likely_filter_ = 0;          // The publish filter that matched last.
  uint64_t queued_ = 0;
  uint64_t unsettled_ = 0;
  uint64_t unsettled_bytes_ = 0;
  Instant next_refusal_;
};

}  // namespace pssp::network
