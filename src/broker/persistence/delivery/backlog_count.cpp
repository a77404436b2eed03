#include <algorithm>

#include "broker/persistence/delivery/backlog.h"

// How much a backlog has, and how old that is. Both leave out what has lapsed.
namespace pssp::delivery {
namespace {

constexpr size_t kPostingsPerCount = 8192;
// Finding out when a message lapses takes about half an operation.
constexpr int64_t kLapsesPerOperation = 2;

}  // namespace

Tally::Item Backlog::item_of(const Posting& posting) const {
  const Lapse lapse = feed_.lifetimes().end_of(posting);
  return {posting.bytes, lapse.unix_ms, feed_.is_loss(lapse)};
}

bool Backlog::measure(Budget& budget, uint64_t enough_bytes) {
  const uint64_t unix_ms = feed_.lifetimes().unix_ms();
  // A count that is under way is finished first, or one that takes long might never be.
  const bool is_outdated = !is_counting_ && tally_->is_outdated(unix_ms);
  if (measured_to_ == 0 || tally_epoch_ != feed_.lifetimes().epoch() || is_outdated) begin_count();

  // Without a queued lane, all that is owed behind the scan is in memory.
  const Offset known_to = read_to();
  if (measured_to_ < known_to && !has_queued_lane()) count_from_memory(known_to, budget);
  measured_to_ = std::max(measured_to_, floor());
  tally_.edit().advance(unix_ms);
  while (measured_to_ < feed_.end() && measured().bytes <= enough_bytes && !budget.is_spent()) {
    count_from_log(budget);
  }
  is_counting_ = measured_to_ < feed_.end() && measured().bytes <= enough_bytes;
  return measured_to_ == feed_.end();
}

void Backlog::begin_count() {
  if (tally_epoch_ != feed_.lifetimes().epoch()) lapsed_before_ = 0;
  tally_.edit() = Tally(feed_.lifetimes().unix_ms());
  tally_epoch_ = feed_.lifetimes().epoch();
  measured_to_ = 0;
}

void Backlog::drop_count() {
  tally_.reset();
  measured_to_ = 0;
}

void Backlog::count_from_memory(Offset known_to, Budget& budget) {
  begin_count();
  for (const auto& [offset, entry] : unsettled_) {
    if (entry.state != State::leftover) tally_.edit().add(item_of(entry.posting));
  }
  for (const Posting& posting : ahead_.view()) tally_.edit().add(item_of(posting));
  budget.spend(std::ssize(unsettled_) / kLapsesPerOperation);
  measured_to_ = known_to;
}

void Backlog::count_from_log(Budget& budget) {
  std::vector<Posting> postings;
  const Offset from = measured_to_;
  measured_to_ = feed_.scan(std::nullopt, from, kPostingsPerCount, postings, budget);
  for (const Posting& posting : postings) {
    if (owes(posting)) tally_.edit().add(item_of(posting));
  }
  budget.spend(std::ssize(postings) / kLapsesPerOperation);
  // The scan leaves out what is forfeited, and a retried dead letter may lie there.
  auto entry = feed_.forfeited().empty() ? unsettled_.end() : unsettled_.lower_bound(from);
  for (; entry != unsettled_.end() && entry->first < measured_to_; ++entry) {
    if (entry->second.state != State::leftover && feed_.is_forfeited(entry->first))
      tally_.edit().add(item_of(entry->second.posting));
  }
  if (measured().messages == 0) lapsed_before_ = std::max(lapsed_before_, measured_to_);
}

std::optional<Offset> Backlog::oldest(Budget& budget) {
  advance_lanes(budget);
  const auto entry =
      std::find_if(unsettled_.lower_bound(lapsed_before_), unsettled_.end(), [this](const auto& each) {
        return each.second.state != State::leftover && !feed_.has_lapsed(each.second.posting);
      });
  const Offset end = entry == unsettled_.end() ? feed_.end() : entry->first;

  // The next call need not search again what this one has.
  lapsed_before_ = std::max(lapsed_before_, floor());
  std::vector<Posting> found;
  for (size_t limit = 1; lapsed_before_ < end; limit = std::min(limit * 8, kPostingsPerCount)) {
    if (budget.is_spent()) return std::nullopt;
    found.clear();
    const Offset next = feed_.scan(std::nullopt, lapsed_before_, limit, found, budget);
    const auto owed = std::find_if(found.begin(), found.end(), [this](const Posting& posting) {
      return owes(posting) && !feed_.has_lapsed(posting);
    });
    budget.spend((owed - found.begin()) / kLapsesPerOperation);
    lapsed_before_ = std::min(end, owed == found.end() ? next : owed->offset);
    if (owed != found.end()) return lapsed_before_;
  }
  return entry == unsettled_.end() ? std::nullopt : std::optional(end);
}

}  // namespace pssp::delivery
