#include "push_gateway/registry.h"

#include "common/base/encoding.h"
#include "common/base/text.h"
#include "common/crypto/identifiers.h"
#include "push_gateway/digest.h"
#include "push_gateway/quota.h"
#include "push_gateway/sealed.h"

namespace pssp::push_gateway {
namespace {

constexpr size_t kChallengeBytes = 32;
constexpr uint64_t kMaxClockLeadSeconds = 300;

Parameter token_fingerprint(std::string_view app_profile, const SignedRequest& request) {
  return Parameter::bytes(digest(concat(app_profile, '\0', request.bytes("endpoint"))));
}

void check_next_epoch(const SignedRequest& request) {
  if (request.integer("new_endpoint_epoch") != request.integer("endpoint_epoch") + 1) {
    throw ApiError::invalid_request("new_endpoint_epoch must be endpoint_epoch + 1");
  }
}

void require_authority(bool condition) {
  if (!condition) throw ApiError::not_authorized();
}

}  // namespace

json::Object Registry::issue_challenge() const {
  const std::string id = crypto::random_uuid();
  const std::string challenge = crypto::random_bytes(kChallengeBytes);
  const uint64_t expires_at = now_ + settings_.limits.challenge_lifetime.count();
  const Quota quota{settings_.limits.challenges_per_minute, std::chrono::minutes(1)};
  bool is_allowed = false;
  database_.transaction([&](Connection& connection) {
    is_allowed = quota.charge(connection, {"challenges"}, now_).front() == 0;
    if (!is_allowed) return;
    connection.query("INSERT INTO challenges (id, challenge_hash, expires_at) VALUES ($1, $2, $3)",
                     {id, Parameter::bytes(digest(challenge)), expires_at});
  });
  if (!is_allowed) throw ApiError::rate_limited();
  return {{"challenge_id", id}, {"challenge", to_base64url(challenge)}, {"expires_at", expires_at}};
}

json::Object Registry::enrol(const SignedRequest& request) const {
  return enrol_attested(request, IfTokenIsHeld::refuse);
}

json::Object Registry::replace_installation(const SignedRequest& request) const {
  return enrol_attested(request, IfTokenIsHeld::replace);
}

json::Object Registry::enrol_attested(const SignedRequest& request, IfTokenIsHeld if_held) const {
  const AppSettings* app = settings_.find_app(request.text("app_profile"));
  if (app == nullptr) throw ApiError::invalid_request("app_profile is not one of this gateway's");
  if (request.integer("endpoint_epoch") != 1) throw ApiError::invalid_request("endpoint_epoch must be 1");
  check_expiry(request, settings_.limits.installation_lifetime);
  const std::string public_key = verify_attestation(app->attest, request.bytes("attestation"),
                                                    request.bytes("key_id"), request.transcript(), now_);
  std::string handle;
  database_.transaction([&](Connection& connection) {
    // A key can be attested only once, so a device that missed the answer must be able to ask again.
    const Rows earlier = connection.query(
        "SELECT handle FROM installations"
        " WHERE key_id = $1 AND enrolment_hash = $2 AND expires_at = $3 AND endpoint_epoch = 1",
        {Parameter::bytes(request.bytes("key_id")), Parameter::bytes(digest(request.transcript())),
         request.integer("expires_at")});
    handle = earlier.empty() ? insert_installation(connection, request, public_key, if_held)
                             : earlier.text(0, "handle");
  });
  return {
      {"installation_handle", handle}, {"endpoint_epoch", 1}, {"expires_at", request.integer("expires_at")}};
}

std::string Registry::insert_installation(Connection& connection, const SignedRequest& request,
                                          const std::string& public_key, IfTokenIsHeld if_held) const {
  spend_challenge(connection, request);
  std::string handle = crypto::random_uuid();
  const Parameter key_id = Parameter::bytes(request.bytes("key_id"));
  const Parameter fingerprint = token_fingerprint(request.text("app_profile"), request);
  connection.query(
      "DELETE FROM installations WHERE (key_id = $1 OR token_fingerprint = $2) AND expires_at <= $3",
      {key_id, fingerprint, now_});
  if (if_held == IfTokenIsHeld::replace) {
    // Never one with the same key, whose counter would then start again.
    connection.query("DELETE FROM installations WHERE token_fingerprint = $1 AND key_id <> $2",
                     {fingerprint, key_id});
  }
  const Rows inserted = connection.query(
      "INSERT INTO installations (handle, key_id, public_key, app_profile, enrolment_hash, sealed_token,"
      "  token_fingerprint, token_set_at, endpoint_epoch, expires_at)"
      " VALUES ($1, $2, $3, $4, $5, $6, $7, $8, 1, $9) ON CONFLICT DO NOTHING RETURNING handle",
      {handle, key_id, Parameter::bytes(public_key), request.text("app_profile"),
       Parameter::bytes(digest(request.transcript())),
       seal_token(settings_.token_keys, handle, request.bytes("endpoint")), fingerprint, now_,
       request.integer("expires_at")});
  if (inserted.empty()) throw ApiError::conflict();
  return handle;
}

json::Object Registry::delegate(const SignedRequest& request) const {
  const Capability capability{.delegation_id = crypto::random_uuid(),
                              .broker_id = request.text("broker_id"),
                              .subject = request.text("subject"),
                              .endpoint_epoch = request.integer("endpoint_epoch"),
                              .generation = request.integer("generation"),
                              .expires_at = request.integer("expires_at")};
  const uint64_t not_before = request.integer("not_before");
  check_expiry(request, settings_.limits.delegation_lifetime);
  if (not_before > now_ + kMaxClockLeadSeconds || not_before >= capability.expires_at) {
    throw ApiError::invalid_request(
        concat("not_before must be before expires_at, and at most ", kMaxClockLeadSeconds, " seconds ahead"));
  }
  with_assertion(request, [&](Connection& connection, const Installation& installation) {
    require_authority(installation.endpoint_epoch == capability.endpoint_epoch &&
                      settings_.find_broker(capability.broker_id) != nullptr);
    const Rows stored = connection.query(
        R"sql(
        INSERT INTO delegations AS old
          (id, installation, broker_id, subject, generation, endpoint_epoch, not_before, expires_at)
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
        ON CONFLICT (installation, broker_id) DO UPDATE SET
          id = $1, subject = $4, generation = $5, endpoint_epoch = $6, not_before = $7, expires_at = $8,
          revoked_at = NULL
        WHERE old.generation < $5 RETURNING id)sql",
        {capability.delegation_id, installation.handle, capability.broker_id, capability.subject,
         capability.generation, capability.endpoint_epoch, not_before, capability.expires_at});
    require_authority(!stored.empty());
    connection.query("UPDATE installations SET expires_at = $2 WHERE handle = $1 AND expires_at < $2",
                     {installation.handle, capability.expires_at});
  });
  return {{"capability", seal_capability(settings_.capability_keys, capability)}};
}

json::Object Registry::rotate_endpoint(const SignedRequest& request) const {
  check_next_epoch(request);
  with_assertion(request, [&](Connection& connection, const Installation& installation) {
    require_authority(installation.endpoint_epoch == request.integer("endpoint_epoch"));
    const Parameter fingerprint = token_fingerprint(installation.app_profile, request);
    const Rows holder = connection.query(
        "SELECT handle FROM installations WHERE token_fingerprint = $1 AND handle <> $2 AND expires_at > $3",
        {fingerprint, installation.handle, now_});
    if (!holder.empty()) throw ApiError::conflict();
    connection.query("DELETE FROM installations WHERE token_fingerprint = $1 AND expires_at <= $2",
                     {fingerprint, now_});
    connection.query(
        "UPDATE installations SET sealed_token = $2, token_fingerprint = $3, token_set_at = $4,"
        "  endpoint_epoch = endpoint_epoch + 1 WHERE handle = $1",
        {installation.handle,
         seal_token(settings_.token_keys, installation.handle, request.bytes("endpoint")), fingerprint,
         now_});
  });
  return {{"status", "rotated"}};
}

json::Object Registry::revoke_delegation(const SignedRequest& request) const {
  with_assertion(request, [&](Connection& connection, const Installation& installation) {
    const Rows revoked = connection.query(
        "UPDATE delegations SET revoked_at = coalesce(revoked_at, $4)"
        " WHERE installation = $1 AND broker_id = $2 AND generation = $3 RETURNING id",
        {installation.handle, request.text("broker_id"), request.integer("generation"), now_});
    require_authority(!revoked.empty());
  });
  return {{"status", "revoked"}};
}

json::Object Registry::revoke_installation(const SignedRequest& request) const {
  check_next_epoch(request);
  with_assertion(request, [&](Connection& connection, const Installation& installation) {
    require_authority(installation.endpoint_epoch == request.integer("endpoint_epoch"));
    // Handles are never reused, so nothing needs to stay behind, least of all the token.
    connection.query("DELETE FROM installations WHERE handle = $1", {installation.handle});
  });
  return {{"status", "revoked"}};
}

void Registry::with_assertion(const SignedRequest& request, const Change& change) const {
  std::optional<ApiError> refusal;
  database_.transaction([&](Connection& connection) {
    // First, so that without a live challenge nothing can be learnt. A bad proof rolls it back.
    spend_challenge(connection, request);
    const std::string& handle = request.text("installation_handle");
    const Rows row = connection.query(
        "SELECT app_profile, public_key, counter, endpoint_epoch FROM installations"
        " WHERE handle = $1 AND expires_at > $2 FOR UPDATE",
        {handle, now_});
    const AppSettings* app = row.empty() ? nullptr : settings_.find_app(row.text(0, "app_profile"));
    require_authority(app != nullptr);
    const uint32_t counter =
        verify_assertion(app->attest, request.bytes("assertion"), row.bytes(0, "public_key"),
                         request.transcript(), row.integer(0, "counter"));
    connection.query("UPDATE installations SET counter = $2 WHERE handle = $1", {handle, counter});
    try {
      change(connection, {handle, app->profile, row.integer(0, "endpoint_epoch")});
    } catch (const ApiError& error) {
      // The proof is spent all the same, or it could be replayed once the state suits it.
      refusal = error;
    }
  });
  if (refusal) throw ApiError(*refusal);
}

void Registry::spend_challenge(Connection& connection, const SignedRequest& request) const {
  const Rows spent = connection.query(
      "DELETE FROM challenges WHERE id = $1 AND challenge_hash = $2 AND expires_at > $3 RETURNING id",
      {request.text("challenge_id"), Parameter::bytes(digest(request.bytes("challenge"))), now_});
  require_authority(!spent.empty());
}

void Registry::check_expiry(const SignedRequest& request, Seconds lifetime) const {
  const uint64_t expires_at = request.integer("expires_at");
  if (expires_at <= now_ || expires_at > now_ + lifetime.count()) {
    throw ApiError::invalid_request(
        concat("expires_at must be a Unix time in the next ", lifetime.count(), " seconds"));
  }
}

}  // namespace pssp::push_gateway
