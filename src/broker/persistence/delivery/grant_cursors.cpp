#include "broker/persistence/delivery/grant_cursors.h"

#include <algorithm>

namespace pssp::delivery {
namespace {

// For counting what all of one principal's revoked cursors were owed.
constexpr int64_t kRevocationOperations = 65'536;

store::CursorKey group_key_of(const auth::Grant& grant) {
  return {store::CursorKey::kGroup, grant.filter, grant.share_group};
}

bool has_grant_like(const auth::Principal* principal, const auth::Grant& grant) {
  return principal != nullptr && std::any_of(principal->grants.begin(), principal->grants.end(),
                                             [&](const auth::Grant& own) { return own.has_same_key(grant); });
}

bool has_not_before(const auth::Principal* principal) {
  return principal != nullptr &&
         std::any_of(principal->grants.begin(), principal->grants.end(),
                     [](const auth::Grant& own) { return own.not_before_unix_ms != 0; });
}

std::vector<Cursor*> find_revoked(CursorSet& cursors, const auth::Principal* before,
                                  const auth::Principal* after) {
  std::vector<Cursor*> revoked =
      before != nullptr ? cursors.of_principal(before->id) : std::vector<Cursor*>();
  if (after == nullptr) return revoked;
  const auth::PackedPrincipal kept(*after);
  std::erase_if(revoked, [&kept](Cursor* cursor) { return kept.has_broadcast_grant(cursor->key().filter); });
  return revoked;
}

// A device's commands wait from the moment of its grant, whenever it first subscribes.
void add_waiting_cursors(const GrantParts& parts, store::Transaction& transaction,
                         const auth::Principal* before, const auth::Principal& after, Now now) {
  const std::vector<Cursor*> own = parts.cursors.of_principal(after.id);
  for (const auth::Grant& grant : after.grants) {
    const auto is_for_grant = [&grant](const Cursor* cursor) { return cursor->key().filter == grant.filter; };
    if (grant.is_shared() || has_grant_like(before, grant) ||
        std::any_of(own.begin(), own.end(), is_for_grant))
      continue;
    parts.cursors.create(transaction, store::CursorKey::waiting_for_device(after.id, grant.filter),
                         parts.store.log.end(), now.unix_ms());
  }
}

// A group's cursor exists from its first grant, and is idle while it has none.
void follow_shared_grant(const GrantParts& parts, store::Transaction& transaction, const auth::Grant& grant,
                         bool is_held, Now now) {
  Cursor* group = parts.cursors.find(group_key_of(grant));
  if (group == nullptr) {
    if (is_held) parts.cursors.create(transaction, group_key_of(grant), parts.store.log.end(), 0);
  } else if (is_held && group->idle_since_unix_ms != 0) {
    parts.cursors.change(transaction, *group, {.idle_since_unix_ms = 0});
  } else if (!is_held && !parts.store.principals.is_granted(grant)) {
    parts.cursors.change(transaction, *group, {.idle_since_unix_ms = now.unix_ms()});
  }
}

// Runs after the commit. `principal` may have lost the grant.
void update_group_start(const GrantParts& parts, const auth::Grant& grant, int64_t principal, bool is_held) {
  Cursor* group = parts.cursors.find(group_key_of(grant));
  if (group == nullptr) return;
  for (Subscription* member : group->members()) {
    if (is_held && member->session.principal->id == principal)
      member->not_before_unix_ms = grant.not_before_unix_ms;
  }
  group->set_not_before(parts.cursors.not_before_of_group(group->key()));
  parts.exchange.touch(*group);
}

// Runs after the commit.
void update_broadcast_starts(const GrantParts& parts, const auth::PackedPrincipal& principal) {
  for (const std::vector<Cursor*>& cursors :
       {parts.cursors.of_principal(principal.id), parts.cursors.in_memory_of(principal.id)}) {
    for (Cursor* cursor : cursors) {
      // One in memory that has lost its grant keeps its start, until its core has ended the subscription.
      if (!principal.has_broadcast_grant(cursor->key().filter)) continue;
      const uint64_t unix_ms = principal.not_before_unix_ms(cursor->key().filter);
      if (unix_ms == cursor->not_before_unix_ms()) continue;
      for (Subscription* member : cursor->members()) member->not_before_unix_ms = unix_ms;
      cursor->set_not_before(unix_ms);
      parts.exchange.touch(*cursor);
    }
  }
}

}  // namespace

RevokedCursors preview_grants(const GrantParts& parts, const auth::Principal* before,
                              const auth::Principal* after) {
  RevokedCursors revoked;
  Budget budget(kRevocationOperations);
  for (Cursor* cursor : find_revoked(parts.cursors, before, after)) {
    ++revoked.cursors;
    revoked.is_exact &= cursor->backlog().measure(budget);
    revoked.waiting_messages += cursor->backlog().measured().messages;
  }
  return revoked;
}

RevokedCursors follow_grants(const GrantParts& parts, store::Transaction& transaction,
                             const auth::Principal* before, const auth::Principal* after, Now now) {
  const RevokedCursors revoked = preview_grants(parts, before, after);
  for (Cursor* cursor : find_revoked(parts.cursors, before, after))
    parts.exchange.erase(transaction, *cursor, now);
  if (after != nullptr && after->kind == auth::Kind::device)
    add_waiting_cursors(parts, transaction, before, *after, now);

  for (const auth::Principal* principal : {before, after}) {
    if (principal == nullptr) continue;
    const bool is_held = principal == after;
    for (const auth::Grant& grant : principal->grants) {
      if (!grant.is_shared() || (!is_held && has_grant_like(after, grant))) continue;
      follow_shared_grant(parts, transaction, grant, is_held, now);
      transaction.after_commit(
          [parts, grant, id = principal->id, is_held] { update_group_start(parts, grant, id, is_held); });
    }
  }
  if (after != nullptr && (has_not_before(before) || has_not_before(after)))
    transaction.after_commit(
        [parts, principal = *after] { update_broadcast_starts(parts, auth::PackedPrincipal(principal)); });
  return revoked;
}

}  // namespace pssp::delivery
