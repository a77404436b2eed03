#include "broker/persistence/push/lease_table.h"

#include "common/base/json.h"

namespace pssp::push {
namespace {

std::vector<std::string> parse_stored_filters(std::string_view text) {
  try {
    return json::Object{{"filters", json::parse(text)}}.strings("filters");
  } catch (const json::Error&) {
    throw store::Damage("the filters of a push lease");
  }
}

}  // namespace

void LeaseTable::for_each(const std::function<void(Lease)>& visit) {
  store::Query row = database_.query(
      "SELECT id, principal, installation_id, generation, expires_ms, capability, worker_id, filters,"
      "  keep_until_ms, from_offset, wake_id, until_offset, attempts, failures, retry_ms, token_dead"
      " FROM push_leases JOIN push_wakes ON lease = id");
  while (row.next()) {
    visit({.id = static_cast<int64_t>(row.integer(0)),
           .principal = static_cast<int64_t>(row.integer(1)),
           .terms = {row.text(2), row.integer(3), row.integer(4), row.text(5), row.text(6),
                     parse_stored_filters(row.bytes(7))},
           .keep_until_unix_ms = row.integer(8),
           .wake = {row.integer(9), row.text(10), row.integer(11), row.integer(12), row.integer(13),
                    row.integer(14), row.integer(15) != 0}});
  }
}

std::string LeaseTable::subject(int64_t principal) {
  store::Query row = database_.query("SELECT subject FROM push_subjects WHERE principal = ?", principal);
  return row.next() ? row.text(0) : "";
}

void LeaseTable::add_subject(int64_t principal, const std::string& subject) {
  database_.run("INSERT INTO push_subjects VALUES (?, ?)", principal, subject);
}

int64_t LeaseTable::write(const Lease& lease) {
  const Terms& terms = lease.terms;
  const std::string filters = json::Value(terms.filters).dump();
  database_.run("DELETE FROM push_leases WHERE principal = ? AND installation_id = ?", lease.principal,
                terms.installation_id);
  database_.run("INSERT INTO push_leases VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", lease.principal,
                terms.installation_id, terms.generation, terms.expires_unix_ms, terms.capability,
                terms.worker_id, filters, lease.keep_until_unix_ms);
  const int64_t id = sqlite3_last_insert_rowid(database_.handle());
  write_wake(id, lease.wake);
  return id;
}

void LeaseTable::write_wake(int64_t lease_id, const Wake& wake) {
  database_.run("REPLACE INTO push_wakes VALUES (?, ?, ?, ?, ?, ?, ?, ?)", lease_id, wake.from, wake.id,
                wake.until, wake.attempts, wake.failures, wake.retry_unix_ms, int64_t{wake.is_token_dead});
}

void LeaseTable::erase(int64_t lease_id) {
  database_.run("DELETE FROM push_leases WHERE id = ?", lease_id);
}

}  // namespace pssp::push
