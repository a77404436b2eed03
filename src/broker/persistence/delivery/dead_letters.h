#pragma once

#include <vector>

#include "broker/persistence/delivery/exchange.h"

namespace pssp::delivery {

// One commit's worth of messages that are out of attempts. The transaction that stores each on $dead/<group>
// also saves its cursor without it, so that a crash leaves either both or neither.
class DeadLetters {
 public:
  // Gathers a bounded number.
  DeadLetters(Exchange& exchange, messages::StorageStats& stats);

  bool empty() const { return letters_.empty(); }
  size_t bytes() const { return bytes_; }
  bool has_original_before(Offset end) const;

  void add_to(store::Log::Append& append) const;
  // This must live until the transaction has committed.
  void write(store::Transaction& transaction);

 private:
  struct Letter {
    Cursor* cursor;
    Offset original;
    ByteBuffer content;
  };

  void gather(Cursor& cursor);

  Exchange& exchange_;
  messages::StorageStats& stats_;
  std::vector<Letter> letters_;  // By cursor, then by offset.
  size_t bytes_ = 0;
};

}  // namespace pssp::delivery
