#include "broker/persistence/erasure/topic_reaper.h"

namespace pssp::erasure {
namespace {

// Passes are this far apart, so that they take about a hundredth of the thread's time at most.
constexpr auto kLeastRestBetweenPasses = std::chrono::seconds(1);
constexpr auto kRestForEachTopic = std::chrono::microseconds(10);

}  // namespace

void TopicReaper::restart(Now now) {
  next_ = 0;
  removals_seen_ = store_.log.removals();
  next_pass_ = now.steady + kLeastRestBetweenPasses + kRestForEachTopic * store_.log.topics().size();
}

// A topic that returns gets a new ID, and so a new lane. An ordered group could then send its next message
// while a member still has the last one. Such a topic waits for a later pass.
void TopicReaper::spare_those_still_out(std::vector<store::TopicId>& topics, store::Budget& budget) {
  for (delivery::Cursor* group : cursors_.groups()) {
    const delivery::Backlog& backlog = group->backlog();
    budget.spend(1);
    if (!backlog.has_unsettled()) continue;
    budget.spend(std::ssize(topics) / store::cost::kPostingsPerOperation);
    if (std::erase_if(topics, [&](store::TopicId id) { return backlog.in_flight(id) > 0; }) > 0)
      removals_seen_.reset();
  }
}

void TopicReaper::step(Now now, store::Budget& budget) {
  store::Log& log = store_.log;
  if (!next_ && removals_seen_ != log.removals() && now.steady >= next_pass_) restart(now);
  if (!next_) return;

  store::TopicTable& topics = log.topics();
  std::vector<store::TopicId> empty;
  store::TopicId id = *next_;
  for (; id < topics.size() && !budget.is_spent(); ++id) {
    const uint64_t examined_before = log.postings_examined();
    const bool is_empty = !topics[id].name.empty() && !log.has_message(id);
    if (is_empty) empty.push_back(id);
    budget.spend((is_empty ? 2 * store::cost::kSqlWrite : id % 2) +
                 (log.postings_examined() - examined_before) / store::cost::kPostingsPerOperation);
  }
  next_ = id < topics.size() ? std::optional(id) : std::nullopt;
  if (!empty.empty()) spare_those_still_out(empty, budget);
  if (empty.empty()) return;

  std::vector<std::string> names;
  names.reserve(empty.size());
  for (const store::TopicId each : empty) names.emplace_back(topics[each].name);
  budget.spend(store::cost::kTransaction);
  if (store_.committer.commit([&](store::Transaction& transaction) { topics.retire(transaction, empty); })) {
    store_.committer.when_durable([&topics, names = std::move(names)] { topics.end_retirement(names); });
  } else {
    next_.reset();
    removals_seen_.reset();
  }
}

}  // namespace pssp::erasure
