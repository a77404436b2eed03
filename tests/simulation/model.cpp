#include "simulation/model.h"

#include "common/wire/topic.h"

namespace pssp::test {

void Model::stored(const store::Record& record, const config::Retention& retention) {
  const wire::Content content = wire::parse_content(record.content, record.has_headers).value();
  std::vector<Offset>& of_topic = by_topic_[std::string(content.topic)];
  expect(record.offset == end(), "offset ", record.offset, " follows ", end() - 1);
  expect(record.sequence == of_topic.size() + 1, content.topic, " got sequence ", record.sequence, " after ",
         of_topic.size());
  of_topic.push_back(record.offset);
  log_.push_back({std::string(content.topic), std::string(content.payload), record.sequence,
                  record.posting().expires_unix_ms, record.stored_unix_us,
                  record.stored_unix_us / 1000 +
                      std::chrono::milliseconds(retention.max_age_of(content.topic)).count()});
  log_.back().may_be_erased = is_covered(log_.back());
  if (wire::is_broker_topic(content.topic)) return dead_lettered(content);
  expect(by_payload_.emplace(content.payload, record.offset).second, "stored twice: offset ", record.offset);
  const config::RetentionRule* rule = retention.rule_for(content.topic);
  if (content.payload.find(kRetainMark) != std::string_view::npos || (rule != nullptr && rule->keep_last))
    values_[std::string(content.topic)] = record.offset;
}

bool Model::is_covered(const Stored& message) const {
  return erasure_ && message.stored_unix_us < erasure_->before_unix_us &&
         wire::matches(erasure_->filter, message.topic);
}

void Model::begin_erasure(const Erasure& erasure) {
  erasure_ = erasure;
  for (Stored& message : log_) message.may_be_erased |= is_covered(message);
}

std::vector<Model::Offset> Model::end_erasure(bool was_carried_out) {
  std::vector<Offset> erased;
  for (Offset offset = 1; was_carried_out && offset < erasure_->asked_at; ++offset) {
    Stored& message = log_[offset - 1];
    if (message.is_erased || !is_covered(message)) continue;
    message.is_erased = true;
    erased.push_back(offset);
  }
  erasure_.reset();
  return erased;
}

void Model::met_full_disk() {
  for (auto& [name, account] : accounts_) account.may_repeat_gaps = true;
}

void Model::dead_lettered(const wire::Content& letter) {
  std::map<std::string_view, std::string_view> headers;
  wire::for_each_header(letter.headers,
                        [&](std::string_view name, std::string_view value) { headers[name] = value; });
  const Offset original = by_payload_.at(std::string(letter.payload));
  expect(headers["pssp-topic"] == at(original).topic &&
             headers["pssp-sequence"] == concat(at(original).sequence),
         "the dead letter of offset ", original, " has the wrong headers");
  Account& group = accounts_.at(std::string(letter.topic.substr(letter.topic.find('/') + 1)));
  expect(group.dead.insert(original).second, group.name, " dead-lettered offset ", original, " twice");
  expect(!at(original).is_erased, group.name, " dead-lettered offset ", original, ", which is erased");
}

void Model::publish_acknowledged(const std::string& payload, uint64_t sequence) const {
  const auto found = by_payload_.find(payload);
  expect(found != by_payload_.end(), "PUBACK for a message that is not stored: ", payload.substr(0, 12));
  expect(sequence == 0 || sequence == at(found->second).sequence, "PUBACK with the wrong sequence");
}

void Model::crashed() {
  for (auto& [name, account] : accounts_) {
    account.surely_settled.clear();
    account.may_repeat_gaps = true;
  }
}

bool Model::is_accounted_for(const Account& account, Offset offset, uint64_t unix_ms) const {
  return offset < account.must_start || account.acknowledged.contains(offset) ||
         account.dead.contains(offset) || account.excused.contains(offset) || at(offset).has_expired(unix_ms);
}

void Model::delivered(const Account& account, const messages::Delivery& delivery, Offset retained_from,
                      uint64_t unix_ms) const {
  const Offset offset = delivery.stamp.offset;
  const auto check = [&](bool holds, std::string_view problem) {
    expect(holds, account.name, " got offset ", offset, ", ", problem);
  };
  check(offset < end(), "which is not stored");
  const Stored& message = at(offset);
  const wire::Content content = wire::parse_content(delivery.content, delivery.has_headers).value();
  check(content.topic == message.topic && content.payload == message.payload &&
            delivery.stamp.sequence == message.sequence,
        "but with other contents");
  check(wire::matches(account.filter, message.topic), "which does not match");
  check(offset >= account.may_start, "from before its start");
  check(!message.has_expired(unix_ms), "which has expired");
  check(message.aged_unix_ms > unix_ms, "which is past its age");
  check(!message.is_erased, "which is erased");
  check(!account.surely_settled.contains(offset), "which it had acknowledged");
  check(!account.dead.contains(offset), "which it had dead-lettered");
  if (!account.by_topic) return;
  for (const Offset earlier : by_topic_.at(message.topic)) {
    if (earlier == offset) break;
    check(earlier < retained_from || is_accounted_for(account, earlier, unix_ms) ||
              at(earlier).may_have_lapsed(unix_ms) || account.dealt_with.contains(earlier),
          "ahead of an earlier one of its topic");
  }
}

void Model::check_settled(const Account& account, uint64_t unix_ms) const {
  uint64_t must_be_in_gap = 0;
  uint64_t may_be_in_gap = 0;
  uint64_t may_be_erased = 0;
  for (Offset offset = account.may_start; offset < end(); ++offset) {
    if (!wire::matches(account.filter, at(offset).topic)) continue;
    may_be_in_gap +=
        static_cast<uint64_t>(!account.surely_settled.contains(offset) && !account.dead.contains(offset));
    may_be_erased += static_cast<uint64_t>(at(offset).may_be_erased);
    if (is_accounted_for(account, offset, unix_ms)) continue;
    expect(offset <= account.gap_through || (at(offset).may_be_erased && offset <= account.erased_through),
           account.name, " silently lost offset ", offset);
    ++must_be_in_gap;
  }
  expect(account.confirmed_gap >= must_be_in_gap, account.name, " lost ", must_be_in_gap, " but was told of ",
         account.confirmed_gap);
  expect(account.may_repeat_gaps || account.confirmed_gap <= may_be_in_gap, account.name, " was told of ",
         account.confirmed_gap, " but lost at most ", may_be_in_gap);
  expect(account.confirmed_erased <= may_be_erased || (account.may_repeat_gaps && may_be_erased > 0),
         account.name, " was told of ", account.confirmed_erased, " erased messages, of at most ",
         may_be_erased);
}

}  // namespace pssp::test
