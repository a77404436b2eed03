#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "broker/messages/management_requests.h"
#include "common/base/text.h"

// The pages of the management operations' lists.
namespace pssp::persistence {

// For a list that is paged by a number. Nothing if `after` is not one.
inline std::optional<uint64_t> page_after(const messages::Page& page, uint64_t for_first_page) {
  if (!page.after) return for_first_page;
  const std::optional<uint64_t> number = parse_unsigned(*page.after);
  return number && *number <= json::kMaxInteger ? number : std::nullopt;
}

inline wire::Error bad_page_error() {
  return wire::make_error(wire::code::kInvalidRequest, "after must be the `next` of the page before");
}

// `rows` has one more than `limit` if there is a further page.
template <typename Row, typename ToItem, typename ToKey>
json::Object make_page(const std::vector<Row>& rows, size_t limit, ToItem to_item, ToKey to_key) {
  json::Array items;
  for (size_t i = 0; i < std::min(rows.size(), limit); ++i) items.emplace_back(to_item(rows[i]));
  json::Object page{{"items", std::move(items)}};
  if (rows.size() > limit) page.set("next", concat(to_key(rows[limit - 1])));
  return page;
}

}  // namespace pssp::persistence
