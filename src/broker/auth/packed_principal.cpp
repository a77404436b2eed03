#include "broker/auth/packed_principal.h"

#include <algorithm>

#include "common/base/byte_buffer.h"
#include "common/base/text.h"
#include "common/wire/topic.h"

// A filter is packed as `u16 n ‖ text[n]`, and a grant as its filter, its group in the same way, and
// `u8 narrowable ‖ varint notBefore`.
namespace pssp::auth {
namespace {

static_assert(wire::kMaxTopicBytes <= UINT16_MAX);

// A Grant whose texts lie in the packed rules.
struct GrantView {
  std::string_view filter;
  std::string_view share_group;
  bool narrowable;
  uint64_t not_before_unix_ms;

  bool is_shared() const { return !share_group.empty(); }
};
using GrantViews = std::vector<GrantView>;

GrantViews unpack_grants(std::string_view packed) {
  GrantViews grants;
  for (ByteReader reader(packed); !reader.at_end();) {
    grants.push_back({reader.take_sized<uint16_t>(), reader.take_sized<uint16_t>(),
                      reader.read<uint8_t>() != 0, reader.read_varint()});
  }
  return grants;
}

// Whether some topic matches both.
bool filters_overlap(std::string_view first, std::string_view second) {
  if (wire::is_broker_topic(first) != wire::is_broker_topic(second)) return false;
  wire::Levels ours(first);
  wire::Levels theirs(second);
  while (!ours.done() && !theirs.done()) {
    const std::string_view a = ours.next();
    const std::string_view b = theirs.next();
    if (a == "#" || b == "#") return true;
    if (a != b && a != "+" && b != "+") return false;
  }
  // A last # also matches the level above it.
  return (ours.done() || ours.next() == "#") && (theirs.done() || theirs.next() == "#");
}

// The grant for that very filter, or else the narrowable one that reaches back furthest. Null if there is
// neither.
const GrantView* find_broadcast_grant(const GrantViews& grants, std::string_view filter) {
  const GrantView* narrowed = nullptr;
  for (const GrantView& grant : grants) {
    if (grant.is_shared()) continue;
    if (grant.filter == filter) return &grant;
    if (!grant.narrowable || !wire::covers(grant.filter, filter)) continue;
    if (narrowed == nullptr || grant.not_before_unix_ms < narrowed->not_before_unix_ms) narrowed = &grant;
  }
  const auto is_groups_work = [filter](const GrantView& grant) {
    return grant.is_shared() && filters_overlap(grant.filter, filter);
  };
  return narrowed != nullptr && std::none_of(grants.begin(), grants.end(), is_groups_work) ? narrowed
                                                                                           : nullptr;
}

}  // namespace

PackedPrincipal::PackedPrincipal(const Principal& principal)
    : client_id(principal.client_id),
      id(principal.id),
      first_offset(principal.first_offset),
      created_unix_ms(principal.created_unix_ms),
      kind(principal.kind) {
  ByteBuffer rules;
  for (const std::string& filter : principal.publish_filters) rules.append_sized<uint16_t>(filter);
  publish_end_ = static_cast<uint32_t>(rules.size());
  for (const std::string& filter : principal.subscribe_filters) rules.append_sized<uint16_t>(filter);
  subscribe_end_ = static_cast<uint32_t>(rules.size());
  for (const Grant& grant : principal.grants) {
    rules.append_sized<uint16_t>(grant.filter);
    rules.append_sized<uint16_t>(grant.share_group);
    rules.append_be(static_cast<uint8_t>(grant.narrowable));
    rules.append_varint(grant.not_before_unix_ms);
    has_shared_grant_ |= grant.is_shared();
  }
  grants_end_ = static_cast<uint32_t>(rules.size());
  rules_ = std::make_unique<char[]>(rules.size());
  rules.view().copy(rules_.get(), rules.size());
}

// `likely_filter` is where a filter starts in the packed rules.
bool PackedPrincipal::may_publish(std::string_view topic, size_t& likely_filter) const {
  const std::string_view filters = publish_filters();
  if (filters.empty() || wire::is_broker_topic(topic)) return false;
  const size_t first_tried = likely_filter;
  do {
    ByteReader reader(filters.substr(likely_filter));
    if (wire::matches(reader.take_sized<uint16_t>(), topic)) return true;
    likely_filter = reader.at_end() ? 0 : filters.size() - reader.rest().size();
  } while (likely_filter != first_tried);
  return false;
}

bool PackedPrincipal::may_subscribe(std::string_view filter) const {
  for (ByteReader reader(subscribe_filters()); !reader.at_end();) {
    if (wire::covers(reader.take_sized<uint16_t>(), filter)) return true;
  }
  return false;
}

bool PackedPrincipal::has_shared_grant(std::string_view filter, std::string_view share_group) const {
  return std::ranges::any_of(unpack_grants(packed_grants()), [&](const GrantView& grant) {
    return grant.is_shared() && grant.filter == filter && grant.share_group == share_group;
  });
}

bool PackedPrincipal::has_broadcast_grant(std::string_view filter) const {
  const GrantViews grants = unpack_grants(packed_grants());
  if (find_broadcast_grant(grants, filter) != nullptr) return true;
  const auto is_for_filter = [filter](const GrantView& grant) { return grant.filter == filter; };
  return kind == Kind::administrator && std::none_of(grants.begin(), grants.end(), is_for_filter) &&
         may_subscribe(filter);
}

uint64_t PackedPrincipal::not_before_unix_ms(std::string_view filter, std::string_view share_group) const {
  const GrantViews grants = unpack_grants(packed_grants());
  for (const GrantView& grant : grants) {
    if (grant.filter == filter && grant.share_group == share_group) return grant.not_before_unix_ms;
  }
  const GrantView* narrowed = share_group.empty() ? find_broadcast_grant(grants, filter) : nullptr;
  return narrowed != nullptr ? narrowed->not_before_unix_ms : 0;
}

wire::OrError<std::string> PackedPrincipal::authorize(const wire::Subscribe& request) const {
  if (!may_subscribe(request.filter)) {
    return wire::make_error(wire::code::kSubscribeNotAuthorized,
                            concat("no subscribe filter of ", client_id, " covers ", request.filter));
  }
  const bool names_group = !request.share_group.empty();
  if (!names_group && has_broadcast_grant(request.filter)) return std::string();

  const GrantViews grants = unpack_grants(packed_grants());
  std::vector<const GrantView*> candidates;
  for (const GrantView& grant : grants) {
    if (grant.filter == request.filter && (!names_group || grant.share_group == request.share_group)) {
      candidates.push_back(&grant);
    }
  }
  if (candidates.size() != 1) {
    const std::string problem = names_group          ? concat("no grant in group ", request.share_group)
                                : candidates.empty() ? "no delivery grant"
                                                     : "grants in several groups, so shareGroup is needed,";
    return wire::make_error(wire::code::kDeliveryNotAuthorized,
                            concat(client_id, " has ", problem, " for exactly the filter ", request.filter));
  }
  if (auto refusal = wire::check_fits_group(request)) return std::move(*refusal);
  return std::string(candidates.front()->share_group);
}

}  // namespace pssp::auth
