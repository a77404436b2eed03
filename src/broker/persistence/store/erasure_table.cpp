#include "broker/persistence/store/erasure_table.h"

#include <algorithm>

#include "common/base/text.h"

namespace pssp::store {
namespace {

Erasure erasure_in(const Query& row) {
  std::optional<Erasure> erasure = Erasure::parse(row.integer(0), row.bytes(1));
  if (!erasure) throw Damage(concat("erasure ", row.integer(0)));
  return std::move(*erasure);
}

}  // namespace

ErasureTable::ErasureTable(Database& database) : database_(database) {
  load_pending();
}

void ErasureTable::load_pending() {
  pending_ = {};
  reach_ = 0;
  ++changes_;
  for (Query query = database_.query("SELECT id, data FROM erasures WHERE finished_ms = 0 ORDER BY id");
       query.next();) {
    keep(erasure_in(query));
  }
}

void ErasureTable::keep(Erasure erasure) {
  reach_ = std::max(reach_, erasure.end_offset);
  pending_.add(std::move(erasure));
  ++changes_;
}

std::optional<ErasureTable::Status> ErasureTable::status(std::string_view actor, std::optional<uint64_t> id) {
  Query query = database_.query(
      "SELECT id, data, finished_ms FROM erasures WHERE actor = ? AND id BETWEEN ? AND ? "
      "ORDER BY id DESC LIMIT 1",
      actor, id.value_or(0), id.value_or(INT64_MAX));
  if (!query.next()) return std::nullopt;
  return Status{query.integer(0), erasure_in(query).requested_unix_ms, query.integer(2)};
}

uint64_t ErasureTable::add(Transaction& transaction, Erasure erasure, std::string_view actor) {
  database_.run("INSERT INTO erasures (actor, finished_ms, data) VALUES (?, 0, ?)", actor,
                Blob{erasure.pack().view()});
  erasure.id = sqlite3_last_insert_rowid(database_.handle());
  transaction.after_commit([this, erasure] { keep(erasure); });
  for (const Hook& hook : hooks_) hook(transaction, erasure);
  return erasure.id;
}

void ErasureTable::finish_through(Transaction& transaction, uint64_t id, uint64_t unix_ms) {
  database_.run("UPDATE erasures SET finished_ms = max(1, ?) WHERE finished_ms = 0 AND id <= ?", unix_ms, id);
  if (id > kMaxRemembered) database_.run("DELETE FROM erasures WHERE id <= ?", id - kMaxRemembered);
  transaction.after_commit([this] { load_pending(); });
}

// The time counts too, for an erasure that a restore has brought from a database with other offsets.
void ErasureTable::confine_to(Transaction& transaction, Log& log) {
  if (pending_.empty()) return;
  for (Erasure erasure : pending_.all()) {
    const Offset before = std::min(erasure.before_offset, log.find_time(erasure.before_unix_us));
    if (before == erasure.before_offset && erasure.end_offset <= log.end()) continue;
    erasure.before_offset = before;
    erasure.end_offset = std::min(erasure.end_offset, log.end());
    database_.run("UPDATE erasures SET data = ? WHERE id = ?", Blob{erasure.pack().view()}, erasure.id);
  }
  transaction.after_commit([this] { load_pending(); });
}

}  // namespace pssp::store
