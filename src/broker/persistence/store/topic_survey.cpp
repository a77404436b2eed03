#include "broker/persistence/store/topic_survey.h"

#include "common/wire/topic.h"

namespace pssp::store {
namespace {

constexpr size_t kPostingsPerSurveyStep = 8192;

}  // namespace

bool TopicSurvey::step(Budget& budget) {
  // A full page looks for one more topic, so that the last page says that it is.
  while (!is_at_end_ && !(counting_ && items_.size() == limit_)) {
    if (budget.is_spent()) return false;
    counting_ ? count_some(budget) : find_next_topic(budget);
  }
  return true;
}

void TopicSurvey::find_next_topic(Budget& budget) {
  std::string_view prefix = std::string_view(filter_).substr(0, filter_.find_first_of("+#"));
  // "a/#" also matches "a".
  if (prefix.ends_with('/')) prefix.remove_suffix(1);
  const TopicTable& topics = log_.topics();
  is_at_end_ = topics.for_each_starting_with(prefix, std::string(after_), [&](TopicId id) {
    const std::string_view name = topics[id].name;
    budget.spend(1);
    if (filter_.empty() || wire::matches(filter_, name)) {
      counting_ = Item{std::string(name)};
      counted_to_ = 0;
      return false;
    }
    after_ = name;
    return !budget.is_spent();
  });
}

void TopicSurvey::count_some(Budget& budget) {
  Item& item = *counting_;
  const std::optional<TopicId> topic = log_.topics().find(item.topic);
  const uint64_t examined_before = log_.postings_examined();
  std::vector<Posting> postings;
  counted_to_ = topic ? log_.scan(*topic, counted_to_, kPostingsPerSurveyStep, postings) : log_.end();
  budget.spend(cost::kSearch +
               (log_.postings_examined() - examined_before + postings.size()) / cost::kPostingsPerOperation);

  std::erase_if(postings,
                [this](const Posting& posting) { return lifetimes_.lapse_of(posting).has_value(); });
  if (!postings.empty()) {
    if (item.messages == 0) item.first_unix_ms = log_.stored_unix_us(postings.front().offset) / 1000;
    item.last_unix_ms = log_.stored_unix_us(postings.back().offset) / 1000;
  }
  item.messages += postings.size();
  for (const Posting& posting : postings) item.bytes += posting.bytes;
  if (counted_to_ < log_.end()) return;

  after_ = item.topic;
  if (item.messages > 0) items_.push_back(std::move(item));
  counting_.reset();
}

}  // namespace pssp::store
