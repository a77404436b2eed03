#include "broker/persistence/push/cursor_inboxes.h"

#include <algorithm>

#include "common/base/text.h"

namespace pssp::push {
namespace {

constexpr size_t kPostingsPerScan = 32;
constexpr int64_t kSeekBudget = 4 * store::cost::kSearch;

Inboxes::Position seek_in(delivery::Cursor& cursor, store::Offset from, const Now& now) {
  delivery::Feed& feed = cursor.feed();
  delivery::Budget budget(kSeekBudget);
  std::vector<store::Posting> postings;
  from = std::max(from, cursor.backlog().floor());
  while (from < feed.end() && !budget.is_spent()) {
    postings.clear();
    from = feed.scan(std::nullopt, from, kPostingsPerScan, postings, budget);
    for (const store::Posting& posting : postings) {
      if (posting.has_expired(now.unix_ms()) || !cursor.backlog().owes(posting)) continue;
      // A damaged message wakes too: the app is owed a GAP.
      const store::RowPtr& row = feed.row_of(posting.offset, budget);
      return {posting.offset, row ? row->stored_unix_us() / 1000 : 0};
    }
  }
  return {from, std::nullopt};
}

}  // namespace

Inboxes::Position CursorInboxes::seek(const Lease& lease, store::Offset from, const Now& now) {
  Position first{end(), std::nullopt};
  if (from >= end()) return first;
  std::optional<auth::Principal> owner;
  for (const std::string& filter : lease.terms.filters) {
    delivery::Cursor* cursor = find_cursor(lease, filter);
    if (cursor == nullptr) continue;
    const Position found = seek_in(*cursor, from, now);
    if (found.offset > first.offset) continue;
    if (found.stored_unix_ms) {
      if (!owner) owner = store_.principals.find(lease.principal);
      if (owner && may_watch(*owner, filter)) first = found;
    } else if (found.offset < first.offset) {
      first = found;
    }
  }
  return first;
}

std::optional<wire::Error> CursorInboxes::open(store::Transaction& transaction, const Lease& lease,
                                               const Now& now) {
  delivery::CursorSet& cursors = exchange_.cursors();
  const Terms& terms = lease.terms;
  const size_t missing = std::count_if(terms.filters.begin(), terms.filters.end(), [&](const auto& filter) {
    return find_cursor(lease, filter) == nullptr;
  });
  const uint32_t limit = exchange_.config().limits.cursors_per_principal;
  if (missing > 0 && cursors.of_principal(lease.principal).size() + missing > limit) {
    return wire::make_error(wire::code::kLimitExceeded,
                            concat("the lease needs more than limits.cursors_per_principal (", limit, ')'));
  }
  for (const std::string& filter : terms.filters) {
    delivery::Cursor* cursor = find_cursor(lease, filter);
    if (cursor == nullptr) {
      cursor = &cursors.add(cursors.describe_new({lease.principal, filter, terms.worker_id}, end(), 0),
                            delivery::Cursor::Kind::durable, exchange_.config());
    } else if (cursor->key().name.empty()) {
      cursors.rename(*cursor, terms.worker_id);
    }
    if (cursor->members().empty()) cursor->idle_since_unix_ms = now.unix_ms();
    // Should the transaction fail, the next save brings the disk into line with memory.
    cursors.mark_unsaved(*cursor);
    cursors.write(transaction, *cursor, cursor->snapshot());
  }
  return std::nullopt;
}

delivery::Cursor* CursorInboxes::find_cursor(const Lease& lease, const std::string& filter) {
  delivery::Cursor* own = exchange_.cursors().find({lease.principal, filter, lease.terms.worker_id});
  return own != nullptr ? own : exchange_.cursors().find({lease.principal, filter, ""});
}

}  // namespace pssp::push
