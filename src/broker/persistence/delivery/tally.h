#pragma once

#include <absl/container/btree_map.h>

#include <cstdint>

#include "broker/persistence/store/types.h"

namespace pssp::delivery {

struct Amount {
  uint64_t messages = 0;
  uint64_t bytes = 0;

  void add(const store::Posting& posting) {
    ++messages;
    bytes += posting.bytes;
  }
};

// A count of messages that keeps itself true as they lapse, without going through them again. It remembers
// when those of the next minute lapse, and has to be begun anew once a later one does.
class Tally {
 public:
  struct Item {
    uint32_t bytes = 0;
    uint64_t lapses_unix_ms = UINT64_MAX;
    bool is_loss = false;  // Its lapsing belongs in a gap.
  };

  Tally() : Tally(0) {}
  explicit Tally(uint64_t unix_ms) : lapsed_through_(unix_ms), horizon_(unix_ms + kHorizonMs) {}

  // What has not lapsed.
  Amount amount() const { return amount_; }
  // What has lapsed as a loss.
  uint64_t losses() const { return losses_; }

  void add(const Item& item) { count(item, 1); }
  // `item` is as it was added.
  void remove(const Item& item) { count(item, -1); }
  // Whether nothing in it has lapsed or will within the horizon. Only then may remove_lasting() be used,
  // which spares the caller finding out when the messages lapse.
  bool is_lasting() const { return !has_seen_lapse_; }
  void remove_lasting(Amount amount);

  void advance(uint64_t unix_ms);
  bool is_outdated(uint64_t unix_ms) const { return unix_ms >= outdated_at_; }

 private:
  static constexpr uint64_t kHorizonMs = 60'000;
  // With more times than this, they are rounded up, in the end to a quarter of a second.
  static constexpr size_t kMaxTimes = 256;

  struct Due {
    Amount amount;
    uint64_t losses = 0;
  };

  void count(const Item& item, int64_t sign);
  uint64_t round_up(uint64_t unix_ms) const { return (unix_ms + step_ms_ - 1) / step_ms_ * step_ms_; }
  void coarsen();

  Amount amount_;
  uint64_t losses_ = 0;
  uint64_t lapsed_through_;
  uint64_t horizon_;
  uint64_t outdated_at_ = UINT64_MAX;  // When the first message beyond the horizon lapses.
  uint64_t step_ms_ = 1;
  bool has_seen_lapse_ = false;
  absl::btree_map<uint64_t, Due> due_;  // By rounded time.
};

}  // namespace pssp::delivery
