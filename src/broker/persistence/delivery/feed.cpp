#include "broker/persistence/delivery/feed.h"

namespace pssp::delivery {

Offset Feed::scan(std::optional<TopicId> topic, Offset from, size_t limit, std::vector<Posting>& out,
                  Budget& budget) {
  store::Log& log = store_.log;
  const size_t before = out.size();
  budget.spend(store::cost::kSearch);
  if (carried_bytes_ > 0 && from < log.begin()) {
    store_.carried.scan(cursor_, topic, from, limit, out);
    if (out.size() > before) return out.back().offset + 1;
  }
  const uint64_t examined_before = log.postings_examined();
  const Offset next = topic ? log.scan(*topic, from, limit, out) : log.scan(filter_, from, limit, out);
  budget.spend((log.postings_examined() - examined_before) / store::cost::kPostingsPerOperation);
  return next;
}

const store::RowPtr& Feed::row_of(Offset offset, Budget& budget) {
  store::Log& log = store_.log;
  if (offset < log.begin()) {
    carried_row_ = store_.carried.row_of(cursor_, offset);
    budget.spend(store::cost::kSearch, carried_row_ ? carried_row_->blob().size() : 0);
    return carried_row_;
  }
  carried_row_.reset();
  const uint64_t loaded_before = log.rows_loaded();
  const store::RowPtr& row = log.row_of(offset);
  if (log.rows_loaded() != loaded_before) budget.spend(store::cost::kSearch, row ? row->blob().size() : 0);
  return row;
}

}  // namespace pssp::delivery
