#include "broker/persistence/delivery/feed.h"

#include <algorithm>

#include "common/wire/topic.h"

namespace pssp::delivery {
namespace {

constexpr int kChunksReadAheadForCursor = 6;

}  // namespace

Offset Feed::scan(std::optional<TopicId> topic, Offset from, size_t limit, std::vector<Posting>& out,
                  Budget& budget) {
  for (const OffsetRange& range : forfeited_) {
    if (range.holds(from)) from = range.end;
  }
  store::Log& log = store_.log;
  // A lane may have outlived its topic, whose ID is now that of a topic which the cursor must not see.
  if (topic && !wire::matches(filter_, log.topics()[*topic].name)) return end();
  const size_t size_before = out.size();
  const uint64_t examined_before = log.postings_examined();
  const Offset next = topic ? log.scan(*topic, from, limit, out) : log.scan(filter_, from, limit, out);
  budget.spend(store::cost::kSearch +
               (log.postings_examined() - examined_before) / store::cost::kPostingsPerOperation);
  if (!forfeited_.empty() || has_withdrawn()) {
    out.erase(std::remove_if(out.begin() + size_before, out.end(),
                             [this](const Posting& posting) {
                               return is_forfeited(posting.offset) || is_withdrawn(posting.offset);
                             }),
              out.end());
  }
  return next;
}

store::RowCache::Lookup Feed::row_of(Offset offset, std::span<const Posting> upcoming, Budget& budget) {
  const store::RowCache::Lookup found = store_.rows.find(offset, cursor_);
  if (found.row != nullptr || found.is_damaged) return found;
  budget.spend(store::cost::kDiskRequest);
  // Large messages are a read each, and waiting for those would only fill memory.
  size_t bytes = 0;
  Offset unread = offset;
  int chunks = 0;
  for (const Posting& posting : upcoming) {
    bytes += posting.bytes;
    if (chunks == kChunksReadAheadForCursor || bytes > kChunksReadAheadForCursor * store_.options.row_bytes)
      break;
    if (posting.offset < unread) continue;
    unread = store_.rows.read_ahead(posting.offset);
    ++chunks;
  }
  return found;
}

bool Feed::is_forbidden(const Posting& posting) const {
  const std::optional<Lapse> lapse = lifetimes().lapse_of(posting);
  return lapse && (lapse->reason != Lapse::Reason::expired || lifetimes().is_erased(posting));
}

std::optional<Lapse> Feed::erasure_of(const store::Record& record) const {
  if (!lifetimes().is_erased(record)) return std::nullopt;
  // Nothing says when a record was made blank, only that it had been stored by then.
  const store::Erasure* erasure = store_.erasures.pending().find(record);
  return Lapse{erasure != nullptr ? erasure->requested_unix_ms : record.stored_unix_ms(),
               Lapse::Reason::erased};
}

void Feed::place(uint64_t unix_ms) {
  placed_unix_ms_ = unix_ms;
  rules_when_placed_ = lifetimes().rule_changes();
  note_withdrawal();
}

bool Feed::is_forfeited(Offset offset) const {
  const auto range = std::partition_point(forfeited_.begin(), forfeited_.end(),
                                          [offset](const OffsetRange& each) { return each.end <= offset; });
  return range != forfeited_.end() && range->holds(offset);
}

Offset Feed::forfeit(OffsetRange range, Offset floor, Budget& budget) {
  // The ranges from `first` up to `last` touch the new one, and become part of it.
  auto first = std::partition_point(forfeited_.begin(), forfeited_.end(),
                                    [&](const OffsetRange& each) { return each.end < range.first; });
  const auto last = std::partition_point(first, forfeited_.end(),
                                         [&](const OffsetRange& each) { return each.first <= range.end; });

  const Offset unforfeited = first == forfeited_.begin() ? floor : std::max(floor, std::prev(first)->end);
  std::vector<Posting> found;
  for (Offset from = unforfeited; from < range.first && found.empty();)
    from = scan(std::nullopt, from, 1, found, budget);
  if (found.empty() || found.front().offset >= range.first) range.first = std::min(range.first, unforfeited);
  if (first != forfeited_.begin() && std::prev(first)->end == range.first) --first;

  if (first != last) range = {std::min(range.first, first->first), std::max(range.end, std::prev(last)->end)};
  forfeited_.insert(forfeited_.erase(first, last), range);
  return range.first;
}

void Feed::forget_forfeits_before(Offset offset) {
  std::erase_if(forfeited_, [offset](const OffsetRange& range) { return range.end <= offset; });
}

}  // namespace pssp::delivery
