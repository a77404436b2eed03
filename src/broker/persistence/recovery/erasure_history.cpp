#include "broker/persistence/recovery/erasure_history.h"

#include <set>

namespace pssp::recovery {
namespace {

// IDs differ between histories, and offsets may have been corrected since a backup was taken.
using ErasureIdentity = std::tuple<uint64_t, uint64_t, std::vector<std::string>>;

ErasureIdentity identity_of(const store::Erasure& erasure) {
  return {erasure.requested_unix_ms, erasure.before_unix_us, erasure.filters};
}

// `select` yields `rowid, topic, storedUnixMicroseconds`, and `erase` takes the rowid.
void erase_covered_rows(store::Database& database, store::ErasureSet& erasures, const char* select,
                        const char* erase) {
  std::vector<uint64_t> covered;
  for (store::Query row = database.query(select); row.next();) {
    if (erasures.find_by_time(row.bytes(1), row.integer(2)) != nullptr) covered.push_back(row.integer(0));
  }
  for (const uint64_t rowid : covered) database.run(erase, rowid);
}

}  // namespace

std::vector<RecordedErasure> read_erasures(Source& source, Findings& findings) {
  std::vector<RecordedErasure> erasures;
  if (source.version() < store::kFirstVersionWithFolder) return erasures;
  const auto visit = [&](const Statement& row) {
    std::optional<store::Erasure> erasure = store::Erasure::parse(row.integer(0), row.bytes(2));
    if (!erasure) return findings.add("erasure ", row.integer(0), " fails its checksum");
    erasures.push_back({std::string(row.bytes(1)), std::move(*erasure)});
  };
  source.scan("erasures", "actor, data", visit, [&] { findings.add("erasures: some cannot be read"); });
  return erasures;
}

size_t repeat_erasures(store::Database& database, std::span<const RecordedErasure> others,
                       store::ErasureSet& all, Findings& lost) {
  store::Transaction transaction(database);
  std::set<ErasureIdentity> known;
  std::vector<uint64_t> damaged;
  for (store::Query row = database.query("SELECT id, data FROM erasures ORDER BY id"); row.next();) {
    std::optional<store::Erasure> erasure = store::Erasure::parse(row.integer(0), row.bytes(1));
    if (!erasure) damaged.push_back(row.integer(0));
    if (!erasure) continue;
    known.insert(identity_of(*erasure));
    all.add(std::move(*erasure));
  }
  for (const uint64_t id : damaged) {
    database.run("DELETE FROM erasures WHERE id = ?", id);
    lost.add("erasure ", id, ", which may not have finished: order it again");
  }

  store::ErasureSet repeated;
  for (const auto& [actor, erasure] : others) {
    if (known.contains(identity_of(erasure))) continue;
    // It keeps its ID where that is above all here, as it is unless the histories have parted.
    database.run("INSERT INTO erasures SELECT max(?, coalesce(max(id), 0) + 1), ?, 0, ? FROM erasures",
                 erasure.id, actor, store::Blob{erasure.pack().view()});
    repeated.add(erasure);
    all.add(erasure);
  }
  erase_covered_rows(database, repeated, "SELECT rowid, topic, stored_us FROM retained",
                     "DELETE FROM retained WHERE rowid = ?");
  erase_covered_rows(database, repeated, "SELECT id, topic, stored_ms * 1000 FROM dead_letters",
                     "DELETE FROM dead_letters WHERE id = ?");
  transaction.commit();
  return repeated.all().size();
}

}  // namespace pssp::recovery
