#include "broker/persistence/store/row_table.h"

namespace pssp::store {

void RowTable::insert(const Row& row) {
  database_.run("INSERT INTO log VALUES (?, ?)", row.first_offset(), Blob{row.blob()});
}

void RowTable::erase(Offset first, Offset end) {
  database_.run("DELETE FROM log WHERE first_offset >= ? AND first_offset < ?", first, end);
}

void RowTable::cache(RowPtr row) {
  cached_bytes_ += row->memory_bytes();
  while (cached_bytes_ > max_cached_bytes_ && !eviction_order_.empty()) {
    cached_bytes_ -= by_end_offset_.extract(eviction_order_.front()).mapped()->memory_bytes();
    eviction_order_.pop_front();
  }
  const Offset end = row->end_offset();
  eviction_order_.push_back(end);
  const bool is_new = by_end_offset_.emplace(end, std::move(row)).second;
  PSSP_CHECK(is_new);
}

const RowPtr& RowTable::seek(Offset offset) {
  const auto cached = by_end_offset_.upper_bound(offset);
  if (cached != by_end_offset_.end() && cached->second->holds(offset)) return last_found_ = cached->second;
  last_found_ = load(offset);
  if (last_found_) cache(last_found_);
  return last_found_;
}

RowPtr RowTable::load(Offset offset) {
  ++loads_;
  try {
    Query query = database_.query(
        "SELECT first_offset, data FROM log WHERE first_offset <= ? ORDER BY first_offset DESC LIMIT 1",
        offset);
    RowPtr row = query.next() ? Row::parse(query.integer(0), query.bytes(1)) : nullptr;
    return row && row->holds(offset) ? row : nullptr;
  } catch (const Damage&) {
    return nullptr;  // A broken chain of pages costs this row, like a failed checksum, and no other.
  }
}

}  // namespace pssp::store
