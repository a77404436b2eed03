#include "broker/persistence/push/cursor_inboxes.h"

#include <algorithm>
#include <set>

#include "common/base/text.h"

namespace pssp::push {
namespace {

constexpr size_t kPostingsPerScan = 32;
constexpr int64_t kSeekBudget = 4 * store::cost::kSearch;

Inboxes::Position seek_in(delivery::Cursor& cursor, store::Offset from) {
  delivery::Feed& feed = cursor.feed();
  delivery::Budget budget(kSeekBudget);
  std::vector<store::Posting> postings;
  from = std::max(from, cursor.backlog().floor());
  while (from < feed.end() && !budget.is_spent()) {
    postings.clear();
    from = feed.scan(std::nullopt, from, kPostingsPerScan, postings, budget);
    for (const store::Posting& posting : postings) {
      if (!cursor.backlog().owes(posting) || feed.has_lapsed(posting)) continue;
      return {posting.offset, feed.stored_unix_ms(posting.offset)};
    }
  }
  return {from, std::nullopt};
}

}  // namespace

Inboxes::Position CursorInboxes::seek(const Lease& lease, store::Offset from, const Now& /*now*/) {
  Position first{end(), std::nullopt};
  if (from >= end()) return first;
  std::optional<auth::PackedPrincipal> owner;
  for (const std::string& filter : lease.terms.filters) {
    delivery::Cursor* cursor = find_cursor(lease, filter);
    if (cursor == nullptr) continue;
    const Position found = seek_in(*cursor, from);
    if (found.offset > first.offset) continue;
    if (found.stored_unix_ms) {
      if (!owner) {
        if (const std::optional<auth::Principal> stored = store_.principals.find(lease.principal))
          owner.emplace(*stored);
      }
      if (owner && may_watch(*owner, filter)) first = found;
    } else if (found.offset < first.offset) {
      first = found;
    }
  }
  return first;
}

std::optional<wire::Error> CursorInboxes::check_limit(const Lease& lease) {
  const std::vector<std::string>& filters = lease.terms.filters;
  const size_t missing = std::count_if(filters.begin(), filters.end(), [&](const auto& filter) {
    return find_cursor(lease, filter) == nullptr;
  });
  const uint32_t limit = settings_->limits.cursors_per_principal;
  if (missing == 0 || cursors_.count_of_principal(lease.principal) + missing <= limit) return std::nullopt;
  return wire::make_error(wire::code::kLimitExceeded,
                          concat("the lease needs more than limits.cursors_per_principal (", limit, ')'));
}

void CursorInboxes::open(store::Transaction& transaction, const Lease& lease, const Now& now) {
  const Terms& terms = lease.terms;
  for (const std::string& filter : std::set(terms.filters.begin(), terms.filters.end())) {
    if (delivery::Cursor* cursor = find_cursor(lease, filter)) {
      cursors_.change(
          transaction, *cursor,
          {.name = terms.worker_id, .idle_since_unix_ms = cursor->members().empty() ? now.unix_ms() : 0});
    } else {
      cursors_.create(transaction, {lease.principal, filter, terms.worker_id}, end(), now.unix_ms());
    }
  }
}

delivery::Cursor* CursorInboxes::find_cursor(const Lease& lease, const std::string& filter) {
  delivery::Cursor* own = cursors_.find({lease.principal, filter, lease.terms.worker_id});
  return own != nullptr ? own : cursors_.find(store::CursorKey::waiting_for_device(lease.principal, filter));
}

}  // namespace pssp::push
