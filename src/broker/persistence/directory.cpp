#include "broker/persistence/directory.h"

#include <algorithm>
#include "broker/persistence/refusals.h"

#include "common/base/text.h"

namespace pssp::persistence {
namespace {

// The most that one principal can add to the database.
constexpr size_t kMaxPrincipalBytes = kMiB;

store::CursorKey group_key_of(const auth::Grant& grant) {
  return {store::CursorKey::kGroup, grant.filter, grant.share_group};
}

std::optional<wire::Error> check_touchable(const std::optional<auth::Principal>& stored,
                                           const messages::StoredPrincipalCheck& may_touch) {
  return stored && may_touch ? may_touch(*stored) : std::nullopt;
}

}  // namespace

messages::Done Directory::provision(const messages::Provision& request, store::AuditEntry entry, Now now) {
  const auth::PrincipalSpec& spec = request.spec;
  const std::optional<auth::Principal> before = store_.principals.find(spec.client_id);
  if (auto refusal = check_touchable(before, request.may_touch)) return {.outcome = std::move(*refusal)};
  if (before && request.fail_if_exists) {
    return {.outcome = wire::make_error(wire::code::kAlreadyExists,
                                        concat("the principal ", spec.client_id, " already exists"))};
  }
  // Rotating a leaked password may use the reserve, as deleting does.
  if (!before && !store_.database.make_room(kMaxPrincipalBytes)) return {.outcome = disk_full_error()};

  const bool keeps_password = before && request.keep_password;
  auth::Principal wanted{spec, 0, request.password_hash, store_.log.end(), now.unix_ms()};
  if (before) wanted.id = before->id;
  if (keeps_password) wanted.password_hash = before->password_hash;

  messages::Done done{.outcome = json::Object{
                          {"clientId", spec.client_id}, {"username", spec.username}, {"created", !before}}};
  const bool is_committed = store_.committer.commit([&](store::Transaction& transaction) {
    transaction.after_commit([&] {
      wire::Error error =
          keeps_password ? wire::make_error(wire::code::kPermissionsChanged, "the permissions were changed")
                         : wire::make_error(wire::code::kCredentialsChanged, "the password was changed");
      done.cut = sessions_.cut_all(spec.client_id, std::move(error), now);
    });
    const auth::Principal after = store_.principals.write(wanted);
    if (before) drop_cursors(transaction, *before, &after, now);
    add_cursors(transaction, before ? &*before : nullptr, after, now);
    entry.detail = concat(!before          ? "created "
                          : keeps_password ? "changed "
                                           : "rotated ",
                          after.to_json().dump());
    store_.audit.add(entry);
  });
  if (!is_committed) return {.outcome = disk_full_error()};
  return done;
}

messages::Done Directory::erase(const messages::DeletePrincipal& request, store::AuditEntry entry, Now now) {
  const std::optional<auth::Principal> before = store_.principals.find(request.client_id);
  if (auto refusal = check_touchable(before, request.may_touch)) return {.outcome = std::move(*refusal)};
  messages::Done done{.outcome = json::Object{{"deleted", before.has_value()}}};
  const bool is_committed = store_.committer.commit([&](store::Transaction& transaction) {
    if (before) {
      transaction.after_commit([&] {
        done.cut = sessions_.cut_all(
            request.client_id, wire::make_error(wire::code::kCredentialsChanged, "the principal was deleted"),
            now);
      });
      store_.principals.erase(before->id);
      drop_cursors(transaction, *before, nullptr, now);
    }
    entry.detail = before ? "deleted" : "there was none";
    store_.audit.add(entry);
  });
  if (!is_committed) return {.outcome = disk_full_error()};
  if (before && push_ != nullptr) push_->forget_principal(before->id);
  return done;
}

void Directory::add_cursors(store::Transaction& transaction, const auth::Principal* before,
                            const auth::Principal& after, Now now) {
  for (const auth::Grant& grant : after.grants) {
    if (!grant.is_shared()) {
      const bool is_new = before == nullptr || !before->has_broadcast_grant(grant.filter);
      if (is_new && after.kind == auth::Kind::device) {
        cursors_.create(transaction, store::CursorKey::waiting_for_device(after.id, grant.filter),
                        store_.log.end(), now.unix_ms());
      }
    } else if (delivery::Cursor* group = cursors_.find(group_key_of(grant))) {
      if (group->idle_since_unix_ms != 0) cursors_.change(transaction, *group, {.idle_since_unix_ms = 0});
    } else {
      cursors_.create(transaction, group_key_of(grant), store_.log.end(), 0);
    }
  }
}

void Directory::drop_cursors(store::Transaction& transaction, const auth::Principal& before,
                             const auth::Principal* after, Now now) {
  for (delivery::Cursor* cursor : cursors_.of_principal(before.id)) {
    if (after == nullptr || !after->has_broadcast_grant(cursor->key().filter)) {
      exchange_.erase(transaction, *cursor, now);
    }
  }
  for (const auth::Grant& grant : before.grants) {
    delivery::Cursor* group = grant.is_shared() ? cursors_.find(group_key_of(grant)) : nullptr;
    if (group != nullptr && !store_.principals.is_granted(grant))
      cursors_.change(transaction, *group, {.idle_since_unix_ms = now.unix_ms()});
  }
}

}  // namespace pssp::persistence
