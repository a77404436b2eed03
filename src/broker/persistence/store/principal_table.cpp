#include "broker/persistence/store/principal_table.h"

#include "common/base/text.h"

namespace pssp::store {

std::optional<auth::Principal> PrincipalTable::find(std::string_view client_id) {
  const int64_t id = database_.integer("SELECT id FROM principals WHERE client_id = ?", client_id);
  return id == 0 ? std::nullopt : find(id);
}

std::optional<auth::Principal> PrincipalTable::find(int64_t id) {
  Query row = database_.query(
      "SELECT client_id, username, kind, password_hash, first_offset, created_ms, last_seen_ms, expires_ms "
      "FROM principals WHERE id = ?",
      id);
  if (!row.next()) return std::nullopt;
  const std::optional<auth::Kind> kind = auth::parse_kind(row.bytes(2));
  if (!kind) throw Damage(concat("principal ", id));
  auth::Principal principal{
      {row.text(0), row.text(1), *kind}, id, row.text(3), row.integer(4), row.integer(5), row.integer(6)};
  principal.expires_unix_ms = row.integer(7);

  Query filters = database_.query(
      "SELECT action = 'publish', filter FROM filters WHERE principal = ? ORDER BY action, filter", id);
  while (filters.next()) {
    (filters.integer(0) != 0 ? principal.publish_filters : principal.subscribe_filters)
        .push_back(filters.text(1));
  }
  Query grants = database_.query(
      "SELECT filter, share_group, narrowable, not_before_ms FROM grants WHERE principal = ? "
      "ORDER BY filter, share_group",
      id);
  while (grants.next())
    principal.grants.push_back({grants.text(0), grants.text(1), grants.integer(2) != 0, grants.integer(3)});
  return principal;
}

std::vector<std::string> PrincipalTable::client_ids(std::string_view after, size_t limit) {
  std::vector<std::string> ids;
  Query query = database_.query(
      "SELECT client_id FROM principals WHERE client_id > ? ORDER BY client_id LIMIT ?", after, limit);
  while (query.next()) ids.push_back(query.text(0));
  return ids;
}

bool PrincipalTable::is_granted(const auth::Grant& grant) {
  return database_.integer("SELECT 1 FROM grants WHERE share_group = ? AND filter = ?", grant.share_group,
                           grant.filter) != 0;
}

bool PrincipalTable::has_other_publisher(int64_t id, std::string_view filter) {
  return database_.integer("SELECT 1 FROM filters WHERE filter = ? AND action = 'publish' AND principal <> ?",
                           filter, id) != 0;
}

bool PrincipalTable::has_other_device(int64_t id, std::string_view filter) {
  return database_.integer(
             "SELECT 1 FROM filters JOIN principals ON id = principal WHERE filter = ? AND kind = 'device' "
             "AND id <> ?",
             filter, id) != 0;
}

uint64_t PrincipalTable::first_expiry_unix_ms() {
  return database_.integer(
      "SELECT expires_ms FROM principals WHERE expires_ms > 0 ORDER BY expires_ms LIMIT 1");
}

std::vector<std::string> PrincipalTable::expired_client_ids(uint64_t unix_ms, size_t limit) {
  std::vector<std::string> ids;
  Query query = database_.query(
      "SELECT client_id FROM principals WHERE expires_ms > 0 AND expires_ms <= ? ORDER BY expires_ms LIMIT ?",
      unix_ms, limit);
  while (query.next()) ids.push_back(query.text(0));
  return ids;
}

auth::Principal PrincipalTable::write(const auth::Principal& principal) {
  int64_t id = principal.id;
  const std::string_view kind = to_string(principal.kind);
  if (id == 0) {
    database_.run(
        "INSERT INTO principals (client_id, username, kind, password_hash, first_offset, created_ms, "
        "expires_ms) "
        "VALUES (?, ?, ?, ?, ?, ?, ?)",
        principal.client_id, principal.username, kind, principal.password_hash, principal.first_offset,
        principal.created_unix_ms, principal.expires_unix_ms);
    id = sqlite3_last_insert_rowid(database_.handle());
  } else {
    database_.run(
        "UPDATE principals SET username = ?, kind = ?, password_hash = ?, expires_ms = ? WHERE id = ?",
        principal.username, kind, principal.password_hash, principal.expires_unix_ms, id);
    database_.run("DELETE FROM filters WHERE principal = ?", id);
    database_.run("DELETE FROM grants WHERE principal = ?", id);
  }
  const auto write_filters = [&](std::string_view action, const std::vector<std::string>& filters) {
    for (const std::string& filter : filters) {
      database_.run("INSERT OR IGNORE INTO filters VALUES (?, ?, ?)", id, action, filter);
    }
  };
  write_filters("publish", principal.publish_filters);
  write_filters("subscribe", principal.subscribe_filters);
  for (const auth::Grant& grant : principal.grants) {
    database_.run(
        "INSERT OR IGNORE INTO grants (principal, filter, share_group, narrowable, not_before_ms) "
        "VALUES (?, ?, ?, ?, ?)",
        id, grant.filter, grant.share_group, grant.narrowable ? 1 : 0, grant.not_before_unix_ms);
  }
  return find(id).value();
}

void PrincipalTable::set_last_seen(int64_t id, uint64_t unix_ms) {
  database_.run("UPDATE principals SET last_seen_ms = ? WHERE id = ?", unix_ms, id);
}

void PrincipalTable::erase(int64_t id) {
  database_.run("DELETE FROM principals WHERE id = ?", id);
}

}  // namespace pssp::store
