#include "push_gateway/migrations.h"

#include <array>

#include "common/base/text.h"

namespace pssp::push_gateway {
namespace {

// A released step never changes; add another. Times are Unix seconds by the gateways' clocks.
constexpr std::array kMigrations{R"sql(
CREATE TABLE challenges (
  id uuid PRIMARY KEY,
  challenge_hash bytea NOT NULL,
  expires_at bigint NOT NULL
);
CREATE TABLE installations (
  handle uuid PRIMARY KEY,
  key_id bytea NOT NULL UNIQUE,
  public_key bytea NOT NULL,
  counter bigint NOT NULL DEFAULT 0,
  app_profile text NOT NULL,
  enrolment_hash bytea NOT NULL,
  sealed_token text NOT NULL,
  token_fingerprint bytea NOT NULL UNIQUE,
  token_set_at bigint NOT NULL,
  endpoint_epoch bigint NOT NULL,
  expires_at bigint NOT NULL
);
CREATE TABLE delegations (
  id uuid NOT NULL UNIQUE,
  installation uuid NOT NULL REFERENCES installations ON DELETE CASCADE,
  broker_id text NOT NULL,
  subject text NOT NULL,
  generation bigint NOT NULL,
  endpoint_epoch bigint NOT NULL,
  not_before bigint NOT NULL,
  expires_at bigint NOT NULL,
  revoked_at bigint,
  PRIMARY KEY (installation, broker_id)
);
CREATE TABLE quotas (
  key bytea PRIMARY KEY,
  used bigint NOT NULL,
  expires_at bigint NOT NULL
);
CREATE TABLE wake_attempts (
  broker_id text NOT NULL,
  wake_id uuid NOT NULL,
  attempt bigint NOT NULL,
  outcome text,
  expires_at bigint NOT NULL,
  PRIMARY KEY (broker_id, wake_id)
);
)sql"};

size_t read_schema_version(Connection& connection) {
  if (connection.query("SELECT to_regclass('schema_migrations') AS name").text(0, "name").empty()) return 0;
  const size_t version =
      connection.query("SELECT max(version) AS version FROM schema_migrations").integer(0, "version");
  if (version > kMigrations.size()) {
    throw DatabaseError(concat("the schema has version ", version, " and this program knows only ",
                               kMigrations.size(), "; upgrade pssp-push-gateway"));
  }
  return version;
}

}  // namespace

size_t migrate(Connection& connection) {
  size_t first = 0;
  connection.transaction([&] {
    connection.execute(
        "SELECT pg_advisory_xact_lock(hashtext('pssp-push-gateway migrate'));"
        "CREATE TABLE IF NOT EXISTS schema_migrations ("
        "  version integer PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now())");
    first = read_schema_version(connection);
    for (size_t step = first; step < kMigrations.size(); ++step) {
      connection.execute(kMigrations[step]);
      connection.query("INSERT INTO schema_migrations (version) VALUES ($1)", {step + 1});
    }
  });
  return kMigrations.size() - first;
}

void require_current_schema(Connection& connection) {
  if (read_schema_version(connection) < kMigrations.size()) {
    throw DatabaseError("the schema is not up to date; run `pssp-push-gateway migrate`");
  }
}

}  // namespace pssp::push_gateway
