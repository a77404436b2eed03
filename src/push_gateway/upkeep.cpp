#include "push_gateway/upkeep.h"

#include "common/base/text.h"
#include "push_gateway/sealed.h"

namespace pssp::push_gateway {
namespace {

constexpr int kRowsPerStep = 5000;

}  // namespace

void sweep(Database& database, uint64_t now) {
  // Delegations go with their installation. Until then each keeps the watermark of its generations.
  for (const char* table : {"challenges", "installations", "quotas", "wake_attempts"}) {
    const std::string sql = concat("DELETE FROM ", table, " WHERE ctid = ANY(ARRAY(SELECT ctid FROM ", table,
                                   " WHERE expires_at <= $1 LIMIT $2 FOR UPDATE SKIP LOCKED)) RETURNING 1");
    database.with_connection([&](Connection& connection) {
      while (connection.query(sql.c_str(), {now, kRowsPerStep}).size() == kRowsPerStep) {
      }
    });
  }
}

size_t reseal_tokens(Database& database, const Keyring& token_keys) {
  size_t resealed = 0;
  size_t unreadable = 0;
  database.with_connection([&](Connection& connection) {
    for (std::string after = "00000000-0000-0000-0000-000000000000";;) {
      const Rows rows = connection.query(
          "SELECT handle, sealed_token FROM installations"
          " WHERE handle > $1 AND NOT starts_with(sealed_token, $2) ORDER BY handle LIMIT $3",
          {after, token_keys.sealing_id() + '.', kRowsPerStep});
      if (rows.empty()) return;
      for (int row = 0; row < rows.size(); ++row) {
        after = rows.text(row, "handle");
        const std::string envelope = rows.text(row, "sealed_token");
        const auto token = open_token(token_keys, after, envelope);
        ++(token ? resealed : unreadable);
        if (!token) continue;
        // A token that was rotated meanwhile is left alone.
        connection.query("UPDATE installations SET sealed_token = $3 WHERE handle = $1 AND sealed_token = $2",
                         {after, envelope, seal_token(token_keys, after, *token)});
      }
    }
  });
  if (unreadable > 0) {
    throw Failure(
        concat(unreadable, " tokens do not open under any key of keys.token_file; put the old key back"));
  }
  return resealed;
}

}  // namespace pssp::push_gateway
