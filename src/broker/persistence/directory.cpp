#include "broker/persistence/directory.h"

#include <algorithm>

#include "broker/persistence/erase_operations.h"
#include "broker/persistence/refusals.h"
#include "common/base/text.h"

namespace pssp::persistence {
namespace {

// The most that one principal can add to the database.
constexpr size_t kMaxPrincipalBytes = kMiB;
// A service's clock may be this far ahead when it shakes hands, and so may its idea of "now".
constexpr uint64_t kMaxNotBeforeLeadMs = 30'000;
constexpr uint64_t kExpiryRetryMs = 1000;
// The wall clock may be set forward meanwhile, so the wait for an expiry is taken in steps.
constexpr uint64_t kLongestExpiryWaitMs = 1000;

std::optional<wire::Error> check_touchable(const std::optional<auth::Principal>& stored,
                                           const messages::StoredPrincipalCheck& may_touch) {
  return stored && may_touch ? may_touch(*stored) : std::nullopt;
}

std::optional<wire::Error> check_not_before(const std::vector<auth::Grant>& grants, Now now) {
  for (const auth::Grant& grant : grants) {
    if (grant.not_before_unix_ms <= now.unix_ms() + kMaxNotBeforeLeadMs) continue;
    return wire::make_error(wire::code::kInvalidRequest, concat("the notBefore of ", grant.filter,
                                                                " is in the future; the broker's time is ",
                                                                now.unix_ms(), ", in Unix milliseconds"));
  }
  return std::nullopt;
}

std::optional<wire::Error> check_provision(const messages::Provision& request,
                                           const std::optional<auth::Principal>& before, Now now) {
  if (request.spec.has_expired(now.unix_ms())) {
    return wire::make_error(
        wire::code::kInvalidRequest,
        concat("expiresAt is in the past; the broker's time is ", now.unix_ms(), ", in Unix milliseconds"));
  }
  if (auto refusal = check_not_before(request.spec.grants, now)) return refusal;
  if (auto refusal = check_touchable(before, request.may_touch)) return refusal;
  if (!before || !request.fail_if_exists) return std::nullopt;
  return wire::make_error(wire::code::kAlreadyExists,
                          concat("the principal ", before->client_id, " already exists"));
}

template <typename T, typename IsSame = std::equal_to<>>
std::vector<T> missing_from(const std::vector<T>& after, std::vector<T> before, IsSame is_same = {}) {
  std::erase_if(before, [&](const T& old) {
    return std::any_of(after.begin(), after.end(), [&](const T& kept) { return is_same(old, kept); });
  });
  return before;
}

// Adds `removed` to the result, if `after` has lost anything.
void describe_losses(const auth::PrincipalSpec& before, const auth::PrincipalSpec& after,
                     const delivery::RevokedCursors& revoked, json::Object& result) {
  const auto publish_filters = missing_from(after.publish_filters, before.publish_filters);
  const auto subscribe_filters = missing_from(after.subscribe_filters, before.subscribe_filters);
  const auto grants = missing_from(after.grants, before.grants, std::mem_fn(&auth::Grant::has_same_key));
  if (publish_filters.empty() && subscribe_filters.empty() && grants.empty() && revoked.cursors == 0) return;
  result.set("removed", json::Object{{"publishTopics", publish_filters},
                                     {"subscribeTopics", subscribe_filters},
                                     {"deliveryGrants", auth::to_json(grants)},
                                     {"waitingMessages", revoked.waiting_messages},
                                     {"waitingMessagesExact", revoked.is_exact}});
}

// The grants that stay, but with another notBefore or narrowable, as they were.
std::vector<auth::Grant> changed_grants(const auth::PrincipalSpec& before, const auth::PrincipalSpec& after) {
  const auto removed = missing_from(after.grants, before.grants, std::mem_fn(&auth::Grant::has_same_key));
  return missing_from(removed, missing_from(after.grants, before.grants));
}

json::Object describe_provision(const std::optional<auth::Principal>& before,
                                const auth::PrincipalSpec& after, const delivery::RevokedCursors& revoked) {
  json::Object result{{"clientId", after.client_id}, {"username", after.username}, {"created", !before}};
  if (!before) return result;
  describe_losses(*before, after, revoked, result);
  if (before->username != after.username) result.set("previousUsername", before->username);
  if (before->kind != after.kind) result.set("previousKind", auth::to_string(before->kind));
  if (before->expires_unix_ms != 0 && before->expires_unix_ms != after.expires_unix_ms)
    result.set("previousExpiresAt", before->expires_unix_ms);
  if (const std::vector<auth::Grant> changed = changed_grants(*before, after); !changed.empty())
    result.set("previousGrants", auth::to_json(changed));
  return result;
}

wire::Error credentials_error(std::string why) {
  return wire::make_error(wire::code::kCredentialsChanged, std::move(why));
}

}  // namespace

Directory::Directory(store::Store& store, delivery::CursorSet& cursors, delivery::Exchange& exchange,
                     Sessions& sessions, push::Notifier* push)
    : store_(store),
      cursors_{store, cursors, exchange},
      sessions_(sessions),
      push_(push),
      next_expiry_unix_ms_(store.principals.first_expiry_unix_ms()) {}

wire::OrError<auth::Principal> Directory::require(const std::string& client_id,
                                                  const messages::StoredPrincipalCheck& may_touch) {
  std::optional<auth::Principal> stored = store_.principals.find(client_id);
  if (!stored) return wire::make_error(wire::code::kNotFound, concat("there is no principal ", client_id));
  if (auto refusal = check_touchable(stored, may_touch)) return std::move(*refusal);
  return std::move(*stored);
}

messages::Done Directory::run(const messages::Provision& request, store::AuditEntry entry, Now now) {
  const auth::PrincipalSpec& spec = request.spec;
  const std::optional<auth::Principal> before = store_.principals.find(spec.client_id);
  const auth::Principal* replaced = before ? &*before : nullptr;
  if (auto refusal = check_provision(request, before, now)) return {.outcome = std::move(*refusal)};
  // Rotating a leaked password may use the reserve, as deleting does.
  if (!before && !store_.database.make_room(kMaxPrincipalBytes)) return {.outcome = disk_full_error()};

  const bool keeps_password = before && request.keep_password;
  auth::Principal wanted{spec, 0, request.password_hash, store_.log.end(), now.unix_ms()};
  if (before) wanted.id = before->id;
  if (keeps_password) wanted.password_hash = before->password_hash;
  if (request.dry_run)
    return {.outcome =
                describe_provision(before, spec, delivery::preview_grants(cursors_, replaced, &wanted))};

  messages::Done done{};
  const bool is_committed = store_.committer.commit([&](store::Transaction& transaction) {
    transaction.after_commit([&] {
      wire::Error error =
          keeps_password ? wire::make_error(wire::code::kPermissionsChanged, "the permissions were changed")
                         : credentials_error("the password was changed");
      done.cut = sessions_.cut_all(spec.client_id, std::move(error), now);
    });
    const auth::Principal after = write(transaction, wanted);
    done.outcome = describe_provision(before, spec,
                                      delivery::follow_grants(cursors_, transaction, replaced, &after, now));
    entry.detail = concat(!before          ? "created "
                          : keeps_password ? "changed "
                                           : "rotated ",
                          after.to_json().dump());
    store_.audit.add(entry);
  });
  if (!is_committed) return {.outcome = disk_full_error()};
  return done;
}

messages::Done Directory::run(const messages::RotatePassword& request, store::AuditEntry entry, Now now) {
  wire::OrError<auth::Principal> found = require(request.client_id, request.may_touch);
  if (auto* refusal = std::get_if<wire::Error>(&found)) return {.outcome = std::move(*refusal)};
  auto& principal = std::get<auth::Principal>(found);
  principal.password_hash = request.password_hash;
  entry.detail = "rotated";
  const bool is_committed = store_.committer.commit([&](store::Transaction& transaction) {
    write(transaction, principal);
    store_.audit.add(entry);
  });
  if (!is_committed) return {.outcome = disk_full_error()};
  return {.outcome = json::Object{{"clientId", principal.client_id}, {"username", principal.username}},
          .cut = sessions_.cut_all(principal.client_id, credentials_error("the password was changed"), now)};
}

messages::Done Directory::run(const messages::UpdateGrants& request, store::AuditEntry entry, Now now) {
  if (auto refusal = check_not_before(request.add, now)) return {.outcome = std::move(*refusal)};
  wire::OrError<auth::Principal> found = require(request.client_id, request.may_touch);
  if (auto* refusal = std::get_if<wire::Error>(&found)) return {.outcome = std::move(*refusal)};
  const auto& before = std::get<auth::Principal>(found);
  auth::Principal after = before;
  after.change_grants(request.add, request.remove);
  if (auto refusal = after.validate()) return {.outcome = std::move(*refusal)};
  // Taking a grant away may use the reserve.
  if (after.grants.size() > before.grants.size() && !store_.database.make_room(kMaxPrincipalBytes))
    return {.outcome = disk_full_error()};

  messages::Done done{};
  entry.detail =
      json::Object{{"add", auth::to_json(request.add)}, {"remove", auth::to_json(request.remove)}}.dump();
  const bool is_committed = store_.committer.commit([&](store::Transaction& transaction) {
    transaction.after_commit([&] { done.regrant = sessions_.regrant(after); });
    after = write(transaction, after);
    json::Object result{{"clientId", after.client_id},
                        {"subscribeTopics", after.subscribe_filters},
                        {"deliveryGrants", auth::to_json(after.grants)}};
    describe_losses(before, after, delivery::follow_grants(cursors_, transaction, &before, &after, now),
                    result);
    done.outcome = std::move(result);
    store_.audit.add(entry);
  });
  if (!is_committed) return {.outcome = disk_full_error()};
  return done;
}

messages::Done Directory::run(const messages::DeletePrincipal& request, store::AuditEntry entry, Now now) {
  const std::optional<auth::Principal> before = store_.principals.find(request.client_id);
  if (auto refusal = check_touchable(before, request.may_touch)) return {.outcome = std::move(*refusal)};
  const bool erases_messages = before && request.erase_messages;
  const wire::OrError<ConcreteTopics> topics =
      erases_messages ? plan_erasure(store_, request, *before) : ConcreteTopics();
  if (const auto* refusal = std::get_if<wire::Error>(&topics)) return {.outcome = *refusal};

  messages::Done done{};
  json::Object result{{"deleted", before.has_value()}};
  entry.detail = before ? "deleted" : "there was none";
  const bool is_committed = store_.committer.commit([&](store::Transaction& transaction) {
    if (before) {
      transaction.after_commit([&] {
        done.cut = sessions_.cut_all(request.client_id, credentials_error("the principal was deleted"), now);
      });
      erase(transaction, *before, now);
    }
    if (erases_messages) {
      const auto& [own, shared] = std::get<ConcreteTopics>(topics);
      result.set("erasureId", erase_own_messages(transaction, request.client_id, own, entry.actor, now));
      result.set("erasedTopics", own).set("sharedTopics", shared);
      entry.detail = result.dump();
    }
    store_.audit.add(entry);
  });
  if (!is_committed) return {.outcome = disk_full_error()};
  done.outcome = std::move(result);
  return done;
}

// On a full disk they are forgotten, since the reserve is for what matters more.
void Directory::save(const messages::SaveLastSeen& request) {
  if (!store_.database.make_room(kMaxPrincipalBytes)) return;
  std::ignore = store_.committer.commit([&](store::Transaction& /*transaction*/) {
    for (const auto& [id, unix_ms] : request.sightings) store_.principals.set_last_seen(id, unix_ms);
  });
}

messages::Cut Directory::expire(Now now, store::Budget& budget) {
  messages::Cut cut{{}, credentials_error("the principal has expired")};
  const auto cut_sessions = [&](const std::string& client_id) {
    const messages::Cut own = sessions_.cut_all(client_id, cut.error, now);
    cut.sessions.insert(cut.sessions.end(), own.sessions.begin(), own.sessions.end());
  };
  while (next_expiry(now) <= now.steady && !budget.is_spent()) {
    budget.spend(store::cost::kTransaction);
    for (const std::string& client_id : store_.principals.expired_client_ids(now.unix_ms(), 1)) {
      cut_sessions(client_id);
      const bool is_committed = store_.committer.commit([&](store::Transaction& transaction) {
        erase(transaction, store_.principals.find(client_id).value(), now);
        store_.audit.add({0, now.unix_ms(), "broker", "expirePrincipal", client_id, "ok", "deleted"});
      });
      if (is_committed) continue;
      // None of them can log in again, so only their rows have to wait for room.
      for (const std::string& each : store_.principals.expired_client_ids(now.unix_ms(), INT64_MAX))
        cut_sessions(each);
      next_expiry_unix_ms_ = now.unix_ms() + kExpiryRetryMs;
      return cut;
    }
    next_expiry_unix_ms_ = store_.principals.first_expiry_unix_ms();
  }
  return cut;
}

Instant Directory::next_expiry(Now now) const {
  if (next_expiry_unix_ms_ == 0) return kNever;
  const uint64_t wait_ms = next_expiry_unix_ms_ - std::min(next_expiry_unix_ms_, now.unix_ms());
  return now.steady + std::chrono::milliseconds(std::min(wait_ms, kLongestExpiryWaitMs));
}

auth::Principal Directory::write(store::Transaction& transaction, const auth::Principal& principal) {
  if (const uint64_t unix_ms = principal.expires_unix_ms; unix_ms != 0) {
    transaction.after_commit([this, unix_ms] {
      if (next_expiry_unix_ms_ == 0 || unix_ms < next_expiry_unix_ms_) next_expiry_unix_ms_ = unix_ms;
    });
  }
  return store_.principals.write(principal);
}

void Directory::erase(store::Transaction& transaction, const auth::Principal& principal, Now now) {
  store_.principals.erase(principal.id);
  delivery::follow_grants(cursors_, transaction, &principal, nullptr, now);
  transaction.after_commit([this, id = principal.id] {
    sessions_.forget_principal(id);
    if (push_ != nullptr) push_->forget_principal(id);
  });
}

uint64_t Directory::erase_own_messages(store::Transaction& transaction, const std::string& client_id,
                                       std::vector<std::string> topics, std::string_view actor, Now now) {
  topics.push_back("$presence/" + client_id);
  transaction.after_commit([this, client_id] { sessions_.forget_presence(client_id); });
  return store_.erase(transaction, std::move(topics), std::nullopt, actor, now);
}

}  // namespace pssp::persistence
