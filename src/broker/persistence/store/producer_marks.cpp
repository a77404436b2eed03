#include "broker/persistence/store/producer_marks.h"

#include <algorithm>

namespace pssp::store {

uint64_t ProducerMarks::find(int64_t principal, std::string_view producer_id) {
  const auto unsealed = in_tail_.find({principal, std::string(producer_id)});
  if (unsealed != in_tail_.end()) return unsealed->second.publish_id;
  return database_.integer("SELECT last_publish_id FROM producers WHERE principal = ? AND producer_id = ?",
                           principal, producer_id);
}

void ProducerMarks::note(const Row& row) {
  for (const Mark& mark : row.marks()) {
    in_tail_[{mark.principal, std::string(mark.producer_id)}] = {mark.publish_id,
                                                                 row.stored_unix_us() / 1000};
  }
}

void ProducerMarks::write_tail(Transaction& transaction) {
  std::vector<int64_t> grown;
  for (const auto& [key, mark] : in_tail_) {
    const auto& [principal, producer_id] = key;
    if (database_.run(
            "UPDATE producers SET last_publish_id = ?, used_ms = ? WHERE principal = ? AND producer_id = ?",
            mark.publish_id, mark.used_unix_ms, principal, producer_id) > 0) {
      continue;
    }
    // The principal may have been deleted since.
    database_.run("INSERT INTO producers SELECT id, ?, ?, ? FROM principals WHERE id = ?", producer_id,
                  mark.publish_id, mark.used_unix_ms, principal);
    if (grown.empty() || grown.back() != principal) grown.push_back(principal);
  }
  for (const int64_t principal : grown) {
    database_.run(
        "DELETE FROM producers WHERE principal = ?1 AND producer_id IN "
        "(SELECT producer_id FROM producers WHERE principal = ?1 ORDER BY used_ms DESC LIMIT -1 OFFSET ?2)",
        principal, kMaxPerPrincipal);
  }
  transaction.after_commit([this] { in_tail_.clear(); });
}

void ProducerMarks::forget_idle(uint64_t unix_ms) {
  database_.run("DELETE FROM producers WHERE used_ms < ?", unix_ms - std::min(unix_ms, kMaxIdleMs));
}

}  // namespace pssp::store
