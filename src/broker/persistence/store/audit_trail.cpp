#include "broker/persistence/store/audit_trail.h"

#include "common/base/log.h"
#include "common/base/text.h"

namespace pssp::store {
namespace {

std::vector<AuditEntry> read_audit_entries(Query query) {
  std::vector<AuditEntry> entries;
  while (query.next()) {
    entries.push_back({query.integer(0), query.integer(1), query.text(2), query.text(3), query.text(4),
                       query.text(5), query.text(6)});
  }
  return entries;
}

std::string bounded_field(std::string_view text) {
  if (text.size() <= AuditTrail::kMaxFieldBytes) return std::string(text);
  size_t size = AuditTrail::kMaxFieldBytes;
  while (size > 0 && (text[size] & 0xc0) == 0x80) --size;  // Not inside a character.
  return concat(text.substr(0, size), "...");
}

}  // namespace

json::Object AuditEntry::to_json() const {
  return {{"id", id},         {"at", unix_ms},      {"actor", actor},  {"action", action},
          {"target", target}, {"outcome", outcome}, {"detail", detail}};
}

void AuditTrail::add(const AuditEntry& entry) {
  database_.run("INSERT INTO audit VALUES (NULL, ?, ?, ?, ?, ?, ?)", entry.unix_ms,
                bounded_field(entry.actor), bounded_field(entry.action), bounded_field(entry.target),
                entry.outcome, bounded_field(entry.detail));
}

void AuditTrail::add_if_room(Committer& committer, const AuditEntry& entry) {
  if (database_.make_room(4 * kMaxFieldBytes) &&
      committer.commit([&](Transaction& /*transaction*/) { add(entry); }))
    return;
  log::warning("the disk is full, so this audit entry was not stored", entry.to_json());
}

std::vector<AuditEntry> AuditTrail::oldest_after(uint64_t id, size_t limit) {
  return read_audit_entries(
      database_.query("SELECT * FROM audit WHERE id > ? ORDER BY id LIMIT ?", id, limit));
}

std::vector<AuditEntry> AuditTrail::newest_before(uint64_t id, size_t limit) {
  return read_audit_entries(
      database_.query("SELECT * FROM audit WHERE id < ? ORDER BY id DESC LIMIT ?", id, limit));
}

void AuditTrail::trim(Committer& committer, uint64_t before_unix_ms, uint64_t max_rows) {
  // Looking at the oldest alone keeps the usual case, where nothing is due, to one row.
  const bool is_due =
      database_.integer(
          "SELECT at_ms < ? OR id <= (SELECT max(id) FROM audit) - ? FROM audit ORDER BY id LIMIT 1",
          before_unix_ms, max_rows) != 0;
  if (!is_due) return;
  // On a full disk they stay until the next call.
  std::ignore = committer.commit([&](Transaction& /*transaction*/) {
    database_.run(
        "DELETE FROM audit WHERE id < (SELECT min(id) FROM audit) + 2000 "
        "AND (at_ms < ? OR id <= (SELECT max(id) FROM audit) - ?)",
        before_unix_ms, max_rows);
  });
}

}  // namespace pssp::store
