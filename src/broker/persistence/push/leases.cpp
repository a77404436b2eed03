#include "broker/persistence/push/leases.h"

#include <algorithm>

#include "broker/persistence/refusals.h"
#include "common/base/encoding.h"
#include "common/base/text.h"
#include "common/crypto/primitives.h"
#include "common/wire/error.h"

namespace pssp::push {
namespace {

constexpr std::string_view kStaleGeneration = "stale_generation";
constexpr std::string_view kCapabilityInUse = "capability_in_use";

constexpr size_t kSubjectBytes = 16;
constexpr size_t kMaxLeaseRowBytes = 32 * kKiB;

std::string_view state_of(const Lease& lease, uint64_t unix_ms) {
  if (lease.terms.is_tombstone()) return "revoked";
  if (!lease.is_active(unix_ms)) return "expired";
  return lease.wake.is_token_dead ? "disabled" : "active";
}

std::optional<wire::Error> check_among_siblings(const Terms& terms, const std::vector<const Lease*>& owned,
                                                uint64_t unix_ms) {
  size_t active = 0;
  for (const Lease* other : owned) {
    if (other->terms.installation_id == terms.installation_id || !other->is_active(unix_ms)) continue;
    if (other->terms.capability == terms.capability) {
      return wire::make_error(kCapabilityInUse, "another active lease of this principal has that capability");
    }
    ++active;
  }
  if (active >= kMaxActiveLeases) {
    return wire::make_error(wire::code::kLimitExceeded, concat("a principal may have ", kMaxActiveLeases,
                                                               " active push leases; revoke one"));
  }
  return std::nullopt;
}

}  // namespace

Leases::Leases(store::Store& store, CursorInboxes& inboxes, WakeSchedule& schedule, const Now& now)
    : database_(store.database),
      committer_(store.committer),
      table_(store.database),
      inboxes_(inboxes),
      schedule_(schedule) {
  table_.for_each([&](Lease lease) { insert(std::move(lease), now); });
}

std::optional<std::string> Leases::subject(int64_t principal) {
  std::string subject = table_.subject(principal);
  if (!subject.empty()) return subject;
  subject = to_base64url(crypto::random_bytes(kSubjectBytes));
  const auto write = [&](store::Transaction& /*transaction*/) { table_.add_subject(principal, subject); };
  return database_.make_room(kMaxLeaseRowBytes) && committer_.commit(write) ? std::optional(subject)
                                                                            : std::nullopt;
}

std::optional<wire::Error> Leases::check(const auth::PackedPrincipal& owner, const Terms& terms,
                                         const Now& now) const {
  for (const std::string& filter : terms.filters) {
    if (may_watch(owner, filter)) continue;
    return wire::make_error(wire::code::kDeliveryNotAuthorized,
                            concat("a push lease needs a broadcast grant for ", printable(filter)));
  }
  const Lease* old = find(owner.id, terms.installation_id);
  if (old != nullptr && terms.generation <= old->terms.generation && terms != old->terms) {
    return wire::make_error(kStaleGeneration, concat("generation must be above ", old->terms.generation));
  }
  const std::vector<const Lease*> owned = owned_by(owner.id);
  if (old == nullptr && owned.size() >= kMaxInstallations) {
    return wire::make_error(wire::code::kLimitExceeded, concat("a principal may have ", kMaxInstallations,
                                                               " installation IDs on record"));
  }
  return terms.is_tombstone() ? std::nullopt : check_among_siblings(terms, owned, now.unix_ms());
}

std::optional<wire::Error> Leases::put(const auth::PackedPrincipal& owner, const Terms& terms,
                                       const Now& now) {
  if (auto refusal = check(owner, terms, now)) return refusal;
  const Lease* old = find(owner.id, terms.installation_id);
  if (old != nullptr && terms == old->terms) return std::nullopt;

  // The watermark outlives every earlier request that could still be accepted.
  const uint64_t last_use =
      terms.is_tombstone() ? now.unix_ms() + kMaxLeaseSeconds * 1000 : terms.expires_unix_ms;
  Lease lease{
      .principal = owner.id,
      .terms = terms,
      .keep_until_unix_ms = std::max(last_use + kClockSkewMs, old != nullptr ? old->keep_until_unix_ms : 0)};
  // The old generation's wake ends here, but the messages behind it pass to the new one.
  lease.wake.from = old != nullptr && old->is_active(now.unix_ms()) ? old->wake.from : inboxes_.end();

  // Opting out must work on a full disk, and frees space.
  const bool needs_room = old == nullptr || !terms.is_tombstone();
  if (needs_room && !database_.make_room(kMaxLeaseRowBytes)) return persistence::disk_full_error();
  if (auto refusal = inboxes_.check_limit(lease)) return refusal;
  const bool is_committed = committer_.commit([&](store::Transaction& transaction) {
    inboxes_.open(transaction, lease, now);
    lease.id = table_.write(lease);
  });
  if (!is_committed) return persistence::disk_full_error();
  if (old != nullptr) erase({owner.id, terms.installation_id});
  insert(std::move(lease), now);
  return std::nullopt;
}

json::Array Leases::describe(int64_t principal, const Now& now) const {
  json::Array items;
  for (const Lease* lease : owned_by(principal)) {
    const Terms& terms = lease->terms;
    json::Object item{
        {"installationId", terms.installation_id},
        {"generation", terms.generation},
        {"state", state_of(*lease, now.unix_ms())},
        {"expiresAt", terms.is_tombstone() ? lease->keep_until_unix_ms : terms.expires_unix_ms}};
    if (!terms.is_tombstone()) item.set("workerID", terms.worker_id).set("filters", terms.filters);
    items.emplace_back(std::move(item));
  }
  return items;
}

void Leases::forget_principal(int64_t principal) {
  for (const Lease* lease : owned_by(principal)) erase({principal, lease->terms.installation_id});
}

Leases::Step Leases::save_wakes(store::Budget& budget) {
  auto& unsaved = schedule_.unsaved();
  if (unsaved.empty()) return Step::done;
  auto end = unsaved.begin();
  const bool is_committed = committer_.commit([&](store::Transaction& /*transaction*/) {
    do {
      table_.write_wake((*end)->id, (*end)->wake);
      budget.spend(store::cost::kSqlWrite);
    } while (++end != unsaved.end() && !budget.is_spent());
  });
  budget.spend(store::cost::kTransaction);
  if (!is_committed) return Step::disk_full;
  unsaved.erase(unsaved.begin(), end);
  return unsaved.empty() ? Step::done : Step::more_remains;
}

Leases::Step Leases::sweep(const Now& now, store::Budget& budget) {
  std::vector<Key> obsolete;
  auto entry = leases_.lower_bound(sweep_from_);
  for (; entry != leases_.end() && !budget.is_spent(); ++entry) {
    const bool is_obsolete = entry->second.keep_until_unix_ms <= now.unix_ms();
    if (is_obsolete) obsolete.push_back(entry->first);
    budget.spend(is_obsolete ? store::cost::kSqlWrite : 1);
  }
  const auto erase_rows = [&](store::Transaction& /*transaction*/) {
    for (const Key& key : obsolete) table_.erase(leases_.at(key).id);
  };
  if (!obsolete.empty() && !committer_.commit(erase_rows)) return Step::disk_full;
  const bool has_more = entry != leases_.end();
  sweep_from_ = has_more ? entry->first : Key();
  for (const Key& key : obsolete) erase(key);
  return has_more ? Step::more_remains : Step::done;
}

std::vector<const Lease*> Leases::owned_by(int64_t principal) const {
  std::vector<const Lease*> owned;
  for (auto entry = leases_.lower_bound({principal, ""}); entry != leases_.end(); ++entry) {
    if (entry->first.first != principal) break;
    owned.push_back(&entry->second);
  }
  return owned;
}

const Lease* Leases::find(int64_t principal, const std::string& installation_id) const {
  const auto found = leases_.find({principal, installation_id});
  return found == leases_.end() ? nullptr : &found->second;
}

void Leases::insert(Lease lease, const Now& now) {
  Key key{lease.principal, lease.terms.installation_id};
  schedule_.add(leases_.emplace(std::move(key), std::move(lease)).first->second, now);
}

void Leases::erase(const Key& key) {
  schedule_.remove(leases_.at(key));
  leases_.erase(key);
}

}  // namespace pssp::push
