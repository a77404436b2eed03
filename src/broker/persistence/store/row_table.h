#pragma once

#include <absl/container/btree_map.h>

#include <deque>

#include "broker/persistence/store/database.h"
#include "broker/persistence/store/row.h"

namespace pssp::store {

// The log's rows, behind a cache of those most recently written or read. A reader that has caught up never
// leaves the cache.
class RowTable {
 public:
  RowTable(Database& database, size_t cache_bytes) : database_(database), max_cached_bytes_(cache_bytes) {}

  // Inside a transaction. Once that has committed, cache() the row.
  void insert(const Row& row);
  void erase(Offset first, Offset end);
  void cache(RowPtr row);

  // The row that holds `offset`, valid until the next call; null if it is damaged or missing.
  const RowPtr& find(Offset offset) {
    return last_found_ && last_found_->holds(offset) ? last_found_ : seek(offset);
  }

  // How many rows have been read from the database.
  uint64_t loads() const { return loads_; }

 private:
  const RowPtr& seek(Offset offset);
  RowPtr load(Offset offset);

  Database& database_;
  size_t max_cached_bytes_;
  absl::btree_map<Offset, RowPtr> by_end_offset_;
  std::deque<Offset> eviction_order_;
  size_t cached_bytes_ = 0;
  RowPtr last_found_;
  uint64_t loads_ = 0;
};

}  // namespace pssp::store
