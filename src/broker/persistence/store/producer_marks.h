#pragma once

#include <absl/container/btree_map.h>

#include "broker/persistence/store/database.h"
#include "broker/persistence/store/row.h"

namespace pssp::store {

// Each producer's highest stored publishId. A mark commits inside the row of its messages, which costs no
// page of its own, and moves into the table when the tail is sealed.
class ProducerMarks {
 public:
  static constexpr size_t kMaxPerPrincipal = 1024;
  static constexpr uint64_t kMaxIdleMs = uint64_t{7} * 24 * 3600 * 1000;

  explicit ProducerMarks(Database& database) : database_(database) {}

  // 0 if there is none.
  uint64_t find(int64_t principal, std::string_view producer_id);

  // For each committed row of the tail.
  void note(const Row& row);
  void write_tail(Transaction& transaction);

  void forget_idle(uint64_t unix_ms);

 private:
  struct Unsealed {
    uint64_t publish_id;
    uint64_t used_unix_ms;
  };

  Database& database_;
  absl::btree_map<std::pair<int64_t, std::string>, Unsealed> in_tail_;
};

}  // namespace pssp::store
