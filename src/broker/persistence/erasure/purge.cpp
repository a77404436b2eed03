#include "broker/persistence/erasure/purge.h"

#include <algorithm>

#include "common/base/log.h"

namespace pssp::erasure {
namespace {

constexpr auto kPurgePoll = std::chrono::milliseconds(20);
constexpr auto kScrubRetry = std::chrono::seconds(1);

}  // namespace

Purge::Purge(store::Store& store, TopicReaper& reaper, Now now)
    : store_(store),
      reaper_(reaper),
      last_id_(store.erasures.pending().all().back().id),
      erasures_(store.erasures.pending().all().size()),
      began_(now.steady),
      reach_(store.erasures.reach()) {
  store_.files.set_erasing(true);
}

const store::Segment* Purge::wanted_segment() const {
  if (stage_ != Stage::sweeping) return nullptr;
  const store::Segment& next = store_.log.segment_at(swept_to_);
  return &next != &store_.log.tail() && next.first_offset < reach_ ? &next : nullptr;
}

void Purge::step(Now now, Budget& budget) {
  if (now.steady < next_step_) return;
  while (advance(now, budget)) {
    if (budget.is_spent()) return;
  }
  if (stage_ == Stage::closing_tail || stage_ == Stage::removing_files) next_step_ = now.steady + kPurgePoll;
  if (stage_ == Stage::scrubbing) next_step_ = now.steady + kScrubRetry;
}

Instant Purge::next_deadline() const {
  return stage_ == Stage::freeing || wanted_segment() != nullptr ? kNever : next_step_;
}

bool Purge::advance(Now now, Budget& budget) {
  store::LogFiles& files = store_.files;
  switch (stage_) {
    case Stage::closing_tail:
      // The commits that were in flight at the request are covered too. If they failed, the reach has fallen.
      reach_ = std::min(reach_, store_.erasures.reach());
      if (store_.log.end() < reach_) return false;
      if (must_close_tail(budget)) {
        // Publishers would otherwise wait while the next tail's file is made.
        if (!files.has_fresh_spare() && !files.is_out_of_room()) return false;
        store_.writer.close_soon();
        return !store_.writer.tail();
      }
      stage_ = Stage::sweeping;
      return true;
    case Stage::sweeping:
      if (wanted_segment() != nullptr) return false;
      shrink_segments();
      leftovers_ = files.leftovers(store_.log.segments());
      reaper_.restart(now);
      stage_ = Stage::reaping;
      return true;
    case Stage::reaping:
      if (reaper_.is_running()) return false;
      stage_ = Stage::removing_files;
      return true;
    case Stage::removing_files:
      std::erase_if(leftovers_, [&files](store::FileId file) { return !files.exists(file); });
      if (!leftovers_.empty()) return false;
      stage_ = Stage::freeing;
      store_.disk.when_freed(
          [this] { store_.committer.when_durable([this] { stage_ = Stage::scrubbing; }); });
      return false;
    case Stage::scrubbing:
      budget.spend(budget.operations_left());
      return finish(now);
    case Stage::freeing:
    case Stage::done:
      break;
  }
  return false;
}

bool Purge::must_close_tail(Budget& budget) {
  const std::optional<store::TailFile>& tail = store_.writer.tail();
  if (!tail) return false;
  if (!store_.files.is_fresh(tail->file)) return true;
  const std::span<const Posting> postings = store_.log.tail_postings();
  budget.spend(postings.size() / store::cost::kPostingsPerOperation);
  return std::any_of(postings.begin(), postings.end(), [this](const Posting& posting) {
    return posting.offset < reach_ && (store_.lifetimes.is_erased(posting) ||
                                       store::holds_dead_letters(store_.log.topics()[posting.topic].name));
  });
}

// Beyond its segment, a file may have rows from its earlier use, or from a commit that failed.
void Purge::shrink_segments() {
  for (const store::Segment& segment : store_.log.segments())
    store_.files.shrink(segment.file, segment.file_bytes);
}

bool Purge::finish(Now now) {
  const bool is_finished =
      store_.database.scrub() && store_.committer.commit([&](store::Transaction& transaction) {
        store_.erasures.finish_through(transaction, last_id_, now.unix_ms());
      });
  if (!is_finished) return false;
  store_.committer.sync_soon();
  store_.rows.evict_all();
  store_.lifetimes.forget_erased_records();
  store_.files.set_erasing(false);
  stage_ = Stage::done;
  log::info(
      "erased messages have left every file",
      {{"erasures", erasures_},
       {"lastErasureId", last_id_},
       {"milliseconds", std::chrono::duration_cast<std::chrono::milliseconds>(now.steady - began_).count()}});
  return true;
}

}  // namespace pssp::erasure
