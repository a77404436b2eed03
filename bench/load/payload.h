#pragma once

#include "common/base/bytes.h"
#include "common/base/clock.h"

namespace pssp::bench {

inline constexpr size_t kStampBytes = 16;

// How every payload starts.
struct Stamp {
  uint64_t number = 0;
  Instant due;

  void write(char* payload) const {
    store_be(store_be(payload, number), static_cast<uint64_t>(due.time_since_epoch().count()));
  }
  static Stamp read(const char* payload) {
    return {load_be<uint64_t>(payload), Instant(Duration(load_be<uint64_t>(payload + sizeof(uint64_t))))};
  }
};

// Sums up a set of message numbers in any order, so that a repeated message cannot hide a lost one.
struct Tally {
  uint64_t count = 0;
  uint64_t fingerprint = 0;

  void add(uint64_t number) {
    const uint64_t spread = number * 0x9e3779b97f4a7c15;
    ++count;
    fingerprint += spread * (spread >> 32 | 1);
  }
  bool operator==(const Tally&) const = default;
};

}  // namespace pssp::bench
