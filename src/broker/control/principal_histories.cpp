#include "broker/control/principal_histories.h"

#include "common/base/text.h"

namespace pssp::control {

void PrincipalHistories::note(int64_t principal_id, Kind kind, const Event& event) {
  const auto [place, is_new] = by_id_.try_emplace(principal_id);
  if (is_new) {
    const auto nothing = [this] { return Stored{0, std::pmr::string(&pool_)}; };
    place->second = by_age_.insert(by_age_.end(), {principal_id, {nothing(), nothing(), nothing()}});
  } else {
    by_age_.splice(by_age_.end(), by_age_, place->second);
  }
  Stored& stored = place->second->last[static_cast<size_t>(kind)];
  // Each core reports its own last refusal, in its own time.
  if (kind != Kind::refusal || event.unix_ms >= stored.unix_ms) {
    json::Object object{
        {"at", event.unix_ms}, {"reason", event.reason}, {"detail", printable(event.detail, kMaxTextBytes)}};
    if (!event.address.empty()) object.set("address", event.address);
    if (!event.subject.empty()) object.set("subject", printable(event.subject, kMaxTextBytes));
    stored.unix_ms = event.unix_ms;
    stored.json = object.dump();
  }
  if (by_id_.size() <= max_principals_) return;
  by_id_.erase(by_age_.front().principal_id);
  by_age_.pop_front();
}

void PrincipalHistories::describe(int64_t principal_id, json::Object& result) const {
  constexpr std::array<std::string_view, 3> kMembers = {"lastFailedLogin", "lastRefusal", "lastDisconnect"};
  const auto found = by_id_.find(principal_id);
  for (size_t kind = 0; found != by_id_.end() && kind < kMembers.size(); ++kind) {
    const Stored& stored = found->second->last[kind];
    if (!stored.json.empty()) result.set(kMembers[kind], json::parse_object(stored.json));
  }
}

uint64_t PrincipalHistories::last_seen_unix_ms(const auth::Principal& principal) const {
  if (const auto unsaved = unsaved_sightings_.find(principal.id); unsaved != unsaved_sightings_.end())
    return unsaved->second;
  // A sighting may have been on its way to the database while `principal` was on its way here.
  const auto found = by_id_.find(principal.id);
  return std::max(
      principal.last_seen_unix_ms,
      found == by_id_.end() ? 0 : found->second->last[static_cast<size_t>(Kind::disconnect)].unix_ms);
}

messages::SaveLastSeen PrincipalHistories::take_unsaved_sightings(size_t limit) {
  messages::SaveLastSeen batch;
  while (!unsaved_sightings_.empty() && batch.sightings.size() < limit) {
    const auto first = unsaved_sightings_.begin();
    batch.sightings.push_back({first->first, first->second});
    unsaved_sightings_.erase(first);
  }
  return batch;
}

}  // namespace pssp::control
