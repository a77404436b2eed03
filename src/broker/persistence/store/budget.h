#pragma once

#include <algorithm>
#include <cstdint>

#include "common/base/bytes.h"

namespace pssp::store {

// What each kind of work costs, in operations. An operation is about the work of one delivery, which is a
// tenth of a microsecond or two.
namespace cost {
inline constexpr int64_t kDelivery = 1;
inline constexpr int64_t kPostingsPerOperation = 8;  // Looking at a posting is cheaper than an operation.
inline constexpr int64_t kCursorVisit =
    2;                                    // Turning to a cursor or a session that is not in the CPU's cache.
inline constexpr int64_t kSearch = 32;    // One look-up in SQLite.
inline constexpr int64_t kSqlWrite = 16;  // Writing one small row in a transaction.
inline constexpr int64_t kDiskRequest = 64;
inline constexpr int64_t kTransaction = 256;
}  // namespace cost

// The work that the persistence thread may still do in this turn. Whatever can take long spends from it, and
// goes on in the next turn once it is spent, so that a commit never waits long for anybody's work.
class Budget {
 public:
  Budget(int64_t operations, int64_t bytes) : operations_(operations), bytes_(bytes) {}
  // For work that moves no message bytes.
  explicit Budget(int64_t operations) : Budget(operations, INT64_MAX) {}
  static Budget unlimited() { return Budget(INT64_MAX); }

  void spend(int64_t operations, int64_t bytes = 0) {
    operations_ -= operations;
    bytes_ -= bytes;
    if (whole_ != nullptr) whole_->spend(operations, bytes);
  }
  int64_t operations_left() const { return operations_; }
  bool is_spent() const { return operations_ <= 0 || bytes_ <= 0; }

  // One of `parts` equal parts of what is left. Spending from it also spends from this budget, which must
  // outlive it. A part is never empty, so every job that is given one takes at least a step.
  Budget part(int64_t parts) {
    Budget part(std::max<int64_t>(1, operations_ / parts), std::max<int64_t>(1, bytes_ / parts));
    part.whole_ = this;
    return part;
  }

 private:
  int64_t operations_;
  int64_t bytes_;
  Budget* whole_ = nullptr;
};

}  // namespace pssp::store
