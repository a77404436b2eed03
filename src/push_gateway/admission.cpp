#include "push_gateway/admission.h"

#include <map>

#include "common/base/text.h"
#include "push_gateway/digest.h"
#include "push_gateway/quota.h"
#include "push_gateway/sealed.h"

namespace pssp::push_gateway {
namespace {

constexpr Resolution kNoAuthority{Outcome::dead, "no_authority"};
// Another replica may have the key, or the operator may put it back.
constexpr Resolution kUnknownKey{Outcome::retry, kUnknownKeyCause};
// APNs closes a connection that keeps sending to tokens that it refuses, which harms every other device.
constexpr Quota kRefusalsOfOneToken{1, std::chrono::hours(24)};

std::map<std::string, int> index_by_id(const Rows& rows) {
  std::map<std::string, int> index;
  for (int row = 0; row < rows.size(); ++row) index[rows.text(row, "id")] = row;
  return index;
}

class Admission {
 public:
  Admission(const Settings& settings, const std::string& broker_id, Claim& claim, uint64_t now)
      : settings_(settings), broker_id_(broker_id), claim_(claim), now_(now) {}

  void open_capabilities() {
    for (Wake* wake : claim_.unresolved()) {
      const auto capability = open_capability(settings_.capability_keys, wake->capability);
      if (!capability && settings_.capability_keys.lacks_key_of(wake->capability)) {
        wake->resolution = kUnknownKey;
      } else if (!capability || capability->broker_id != broker_id_ || capability->subject != wake->subject ||
                 capability->expires_at <= now_) {
        wake->resolution = kNoAuthority;
      } else {
        wake->expires_at = std::min(wake->expires_at, capability->expires_at);
        capabilities_.emplace(wake, *capability);
      }
    }
  }

  void check_authority(Connection& connection) {
    std::vector<Parameter> ids;
    ids.reserve(capabilities_.size());
    for (const auto& entry : capabilities_) ids.emplace_back(entry.second.delegation_id);
    // The share locks order this transaction against the API's, which all lock the installation first.
    const Rows rows = connection.query(R"sql(
        SELECT d.id, d.subject, d.generation, d.not_before, i.endpoint_epoch, i.handle, i.app_profile,
               i.sealed_token, i.token_fingerprint, i.token_set_at
        FROM installations i JOIN delegations d ON d.installation = i.handle
        WHERE d.id = ANY($1::uuid[]) AND d.broker_id = $2 AND d.revoked_at IS NULL
          AND d.expires_at > $3 AND i.expires_at > $3
        ORDER BY i.handle FOR SHARE OF i, d)sql",
                                       {ids, broker_id_, now_});
    const auto index = index_by_id(rows);
    for (const auto& [wake, capability] : capabilities_) {
      const auto found = index.find(capability.delegation_id);
      wake->resolution =
          found == index.end() ? kNoAuthority : authorize(*wake, capability, rows, found->second);
    }
  }

  // An attempt is admitted once. The broker numbers a new one only after giving up on the one before, so a
  // worker that dies here leaves nothing in the way of the next.
  void check_replay(Connection& connection) {
    std::vector<Parameter> ids, attempts, expiries;
    for (const Wake* wake : claim_.unresolved()) {
      ids.emplace_back(wake->id);
      attempts.emplace_back(wake->attempt);
      expiries.emplace_back(wake->expires_at);
    }
    const auto admitted = index_by_id(connection.query(R"sql(
        INSERT INTO wake_attempts AS old (broker_id, wake_id, attempt, expires_at)
        SELECT $1, * FROM unnest($2::uuid[], $3::bigint[], $4::bigint[]) ORDER BY 2
        ON CONFLICT (broker_id, wake_id) DO UPDATE SET attempt = excluded.attempt, expires_at = excluded.expires_at
        WHERE old.outcome IS NULL AND old.attempt < excluded.attempt RETURNING wake_id AS id)sql",
                                                       {broker_id_, ids, attempts, expiries}));
    if (admitted.size() == ids.size()) return;

    const Rows earlier = connection.query(
        "SELECT wake_id AS id, outcome FROM wake_attempts WHERE broker_id = $1 AND wake_id = ANY($2::uuid[])",
        {broker_id_, ids});
    const auto index = index_by_id(earlier);
    for (Wake* wake : claim_.unresolved()) {
      if (admitted.contains(wake->id)) continue;
      wake->resolution = {Outcome::postponed, "replay", 1};
      const std::string outcome = earlier.text(index.at(wake->id), "outcome");
      for (const Outcome final : {Outcome::sent, Outcome::disabled, Outcome::dead}) {
        if (outcome == to_string(final)) wake->resolution = {final, "replay"};
      }
    }
  }

  void skip_refused_tokens(Connection& connection) {
    const std::vector<Wake*> wakes = claim_.unresolved();
    std::vector<std::string> keys;
    keys.reserve(wakes.size());
    for (const Wake* wake : wakes) keys.push_back(wake->destination.refusal_key);
    const std::set<std::string> refused = kRefusalsOfOneToken.used_up(connection, keys, now_);
    for (Wake* wake : wakes) {
      if (refused.contains(wake->destination.refusal_key))
        wake->resolution = {Outcome::dead, "refused_token"};
    }
  }

  void charge_quota(Connection& connection) {
    const std::vector<Wake*> wakes = claim_.unresolved();
    std::vector<std::string> keys;
    keys.reserve(wakes.size());
    for (const Wake* wake : wakes) keys.push_back(wake->destination.token_fingerprint);
    const Quota quota{settings_.limits.wakes_per_window, settings_.limits.wake_window};
    const std::vector<uint64_t> delays = quota.charge(connection, keys, now_);
    for (size_t i = 0; i < wakes.size(); ++i) {
      if (delays[i] > 0) wakes[i]->resolution = {Outcome::postponed, "rate_limited", delays[i]};
    }
  }

 private:
  std::optional<Resolution> authorize(Wake& wake, const Capability& capability, const Rows& rows,
                                      int row) const {
    const AppSettings* app = settings_.find_app(rows.text(row, "app_profile"));
    if (rows.text(row, "subject") != capability.subject ||
        rows.integer(row, "generation") != capability.generation ||
        rows.integer(row, "endpoint_epoch") != capability.endpoint_epoch || app == nullptr) {
      return kNoAuthority;
    }
    if (const uint64_t not_before = rows.integer(row, "not_before"); not_before > now_) {
      return Resolution{Outcome::postponed, "not_yet_valid", not_before - now_};
    }
    const auto token =
        open_token(settings_.token_keys, rows.text(row, "handle"), rows.text(row, "sealed_token"));
    if (!token) return kUnknownKey;
    wake.destination = {
        .app_profile = rows.text(row, "app_profile"),
        .device_token = *token,
        .token_fingerprint = rows.bytes(row, "token_fingerprint"),
        .token_set_at = rows.integer(row, "token_set_at"),
        .refusal_key = digest(concat("refused ", rows.text(row, "handle"), ' ', capability.endpoint_epoch,
                                     ' ', app->apns.url, ' ', app->apns.topic))};
    return std::nullopt;
  }

  const Settings& settings_;
  const std::string& broker_id_;
  Claim& claim_;
  uint64_t now_;
  std::map<Wake*, Capability> capabilities_;
};

}  // namespace

void admit(const Settings& settings, Database& database, const std::string& broker_id, Claim& claim,
           uint64_t now) {
  Admission admission(settings, broker_id, claim, now);
  admission.open_capabilities();
  if (claim.unresolved().empty()) return;
  database.transaction([&](Connection& connection) {
    admission.check_authority(connection);
    admission.check_replay(connection);
    admission.skip_refused_tokens(connection);
    admission.charge_quota(connection);
  });
}

void record_final_outcomes(Database& database, const std::string& broker_id, const std::vector<Wake*>& sent) {
  std::vector<Parameter> ids, outcomes;
  for (const Wake* wake : sent) {
    const Outcome outcome = wake->resolution->outcome;
    if (outcome == Outcome::retry || outcome == Outcome::postponed) continue;
    ids.emplace_back(wake->id);
    outcomes.emplace_back(std::string(to_string(outcome)));
  }
  if (ids.empty()) return;
  database.with_connection([&](Connection& connection) {
    connection.query(
        "UPDATE wake_attempts SET outcome = ($3::text[])[array_position($2::uuid[], wake_id)]"
        " WHERE broker_id = $1 AND wake_id = ANY($2::uuid[])",
        {broker_id, ids, outcomes});
  });
}

void record_refused_tokens(Database& database, const std::vector<Wake*>& sent, uint64_t now) {
  std::vector<std::string> keys;
  for (const Wake* wake : sent) {
    if (wake->was_token_refused) keys.push_back(wake->destination.refusal_key);
  }
  if (keys.empty()) return;
  database.with_connection(
      [&](Connection& connection) { kRefusalsOfOneToken.charge(connection, keys, now); });
}

}  // namespace pssp::push_gateway
