#include "broker/persistence/store/lifetimes.h"

namespace pssp::store {
namespace {

// No age limit is shorter, so a message that is stored within this time is young for all of it.
constexpr uint64_t kYoungForMs = 1000;
// A clock that is set back by no more than this is waited for. No expiry is shorter.
constexpr uint64_t kLongestAwaitedStepBackMs = 500;

}  // namespace

void Lifetimes::set_rules(const config::Retention& rules) {
  if (rules_ && rules_->max_age == rules.max_age && rules_->rules == rules.rules) return;
  rules_ = rules;
  config::Seconds shortest = rules.max_age;
  for (const config::RetentionRule& rule : rules.rules)
    shortest = std::min(shortest, rule.max_age.value_or(shortest));
  shortest_age_ms_ = std::chrono::milliseconds(shortest).count();
  longest_age_ms_ = std::chrono::milliseconds(rules.longest_age()).count();
  ++rule_changes_;
  find_young();
}

Now Lifetimes::advance(Now reading) {
  const Now now = clock_.correct(reading);
  // Otherwise new messages would lapse on arrival. As with longer age limits, old ones may be owed again.
  if (now.unix_ms() + kLongestAwaitedStepBackMs < unix_ms_) {
    unix_ms_ = young_until_unix_ms_ = 0;
    ++rule_changes_;
  }
  unix_ms_ = std::max(unix_ms_, now.unix_ms());
  if (rules_ && unix_ms_ >= young_until_unix_ms_) find_young();
  return now;
}

void Lifetimes::find_young() {
  young_until_unix_ms_ = unix_ms_ + kYoungForMs;
  young_from_ =
      log_.find_time((young_until_unix_ms_ - std::min(young_until_unix_ms_, shortest_age_ms_)) * 1000);
  // A commit that is in flight may have an earlier time too.
  if (young_from_ == log_.end()) young_from_ = UINT64_MAX;
}

const Topic& Lifetimes::judged(TopicId id) {
  Topic& topic = log_.topics()[id];
  const uint32_t changes = rule_changes_ + erasures_.changes();
  if (topic.judged_at == changes) return topic;
  const config::RetentionRule* rule = rules_ ? rules_->rule_for(topic.name) : nullptr;
  topic.rule = rule == nullptr ? Topic::kNoRule : static_cast<uint16_t>(rule - rules_->rules.data());
  topic.has_erasure = erasures_.pending().matches(topic.name);
  topic.judged_at = changes;
  return topic;
}

const config::RetentionRule* Lifetimes::rule_of(TopicId topic) {
  if (!rules_ || rules_->rules.empty()) return nullptr;
  const uint16_t rule = judged(topic).rule;
  return rule == Topic::kNoRule ? nullptr : &rules_->rules[rule];
}

uint64_t Lifetimes::max_age_ms(TopicId topic) {
  if (shortest_age_ms_ == longest_age_ms_) return longest_age_ms_;
  const config::RetentionRule* rule = rule_of(topic);
  return std::chrono::milliseconds(rule != nullptr ? rule->max_age.value_or(rules_->max_age)
                                                   : rules_->max_age)
      .count();
}

std::optional<uint64_t> Lifetimes::erasure_time(const Posting& posting) {
  if (posting.offset >= erasures_.reach()) return std::nullopt;
  if (const auto found = erased_records_.find(posting.offset); found != erased_records_.end())
    return found->second;
  const Topic& topic = judged(posting.topic);
  const Erasure* erasure =
      topic.has_erasure ? erasures_.pending().find_by_offset(topic.name, posting.offset) : nullptr;
  // An erasure is in force at once, whatever the clock has done since.
  return erasure != nullptr ? std::optional(std::min(erasure->requested_unix_ms, unix_ms_)) : std::nullopt;
}

Lapse Lifetimes::early_end_of(const Posting& posting) {
  Lapse lapse;
  if (posting.expires_unix_ms != 0) lapse = {posting.expires_unix_ms, Lapse::Reason::expired};
  const std::optional<uint64_t> erased_unix_ms = erasure_time(posting);
  if (erased_unix_ms && *erased_unix_ms < lapse.unix_ms) lapse = {*erased_unix_ms, Lapse::Reason::erased};
  return lapse;
}

Lapse Lifetimes::end_of(const Posting& posting) {
  const Lapse early = early_end_of(posting);
  const uint64_t aged_unix_ms = log_.stored_unix_us(posting.offset) / 1000 + max_age_ms(posting.topic);
  return aged_unix_ms < early.unix_ms ? Lapse{aged_unix_ms, Lapse::Reason::aged} : early;
}

std::optional<Lapse> Lifetimes::look_up_lapse(const Posting& posting) {
  // The segment's own times spare most messages the reading of its layout.
  const bool may_have_aged =
      posting.offset < young_from_ &&
      log_.segment_at(posting.offset).first_stored_unix_us / 1000 + max_age_ms(posting.topic) <= unix_ms_;
  const Lapse lapse = may_have_aged ? end_of(posting) : early_end_of(posting);
  return lapse.unix_ms <= unix_ms_ ? std::optional(lapse) : std::nullopt;
}

void Lifetimes::note_erased(const Record& record) {
  const Erasure* erasure = erasures_.pending().find(record);
  erased_records_[record.offset] =
      std::min(erasure != nullptr ? erasure->requested_unix_ms : UINT64_MAX, unix_ms_);
  ++letters_found_;
}

void Lifetimes::begin_withdrawal(std::vector<Offset> offsets) {
  withdrawn_ = std::move(offsets);
  ++withdrawal_;
}

}  // namespace pssp::store
