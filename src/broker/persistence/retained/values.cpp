#include "broker/persistence/retained/values.h"

#include <algorithm>
#include <utility>

#include "common/base/text.h"
#include "common/wire/topic.h"

namespace pssp::retained {
namespace {

// A value that was set at QoS 0 must reach the disk within a second, syncing included.
constexpr auto kRoundInterval = std::chrono::milliseconds(400);
constexpr store::Offset kMessagesWorthRound = 256;
constexpr auto kLongestExpirySleep = std::chrono::milliseconds(10'000);

uint64_t expiry_of(const Value& value) {
  return value.record().posting().expires_unix_ms;
}

}  // namespace

Values::Values(store::Store& store, const delivery::Settings& settings, Now now)
    : store_(store), settings_(settings), table_(store.database) {
  table_.for_each([this](const store::Record& record) {
    put(entries_.try_emplace(std::string(wire::topic_of(record.content))).first,
        std::make_shared<const Value>(record));
  });
  bytes_at_last_round_ = bytes_;
  replay(now);
  store_.erasures.add_hook([this](store::Transaction& transaction, const store::Erasure& erasure) {
    erase(transaction, erasure);
  });
}

void Values::replay(Now now) {
  store::Log& log = store_.log;
  const std::optional<store::Offset> recorded = table_.saved_before();
  // A log from before there were values has none to replay. The first round, which precedes serving, records
  // where they begin.
  if (!recorded || *recorded > log.end()) return;
  saved_before_ = *recorded;
  std::vector<store::Offset> offsets;
  for (const store::Segment& segment : log.segments()) {
    if (segment.end_offset <= saved_before_) continue;
    for (const store::Posting& posting : log.postings_of(segment)) {
      if (posting.offset >= saved_before_) offsets.push_back(posting.offset);
    }
  }
  std::ranges::sort(offsets);

  store::RowPtr row;
  for (const store::Offset offset : offsets) {
    if (row == nullptr || !row->holds(offset)) row = store_.rows.read_now(offset);
    if (row == nullptr) continue;
    const store::Record record = row->record(offset);
    if (!record.traits.is_last_value) continue;
    const auto saved = entries_.find(wire::topic_of(record.content));
    if (saved == entries_.end() || saved->second.value->record().offset < offset) set_from_log(record, now);
  }
}

Values::Entries::const_iterator Values::seek(std::string_view filter, std::string_view from) const {
  const size_t wildcard = filter.find_first_of("+#");
  if (wildcard == std::string_view::npos) return from <= filter ? entries_.find(filter) : entries_.end();
  const std::string_view prefix = filter.substr(0, wildcard);
  // "a/#" also matches "a".
  if (const std::string_view parent = prefix.substr(0, wildcard - 1); from <= parent) {
    if (const auto found = entries_.find(parent); found != entries_.end()) return found;
  }
  const auto found = entries_.lower_bound(std::max(from, prefix));
  return found != entries_.end() && found->first.starts_with(prefix) ? found : entries_.end();
}

std::string Values::next_after(std::string_view filter, std::string_view topic) {
  // `head` is the levels of the topic that have matched so far, each with its slash.
  for (size_t head_bytes = 0; !filter.empty();) {
    const std::string_view wanted = filter.substr(0, filter.find('/'));
    const std::string_view head = topic.substr(0, head_bytes);
    const std::string_view rest = topic.substr(head_bytes);
    const std::string_view level = rest.substr(0, rest.find('/'));
    if (wanted == "#") break;
    if (wanted != "+" && wanted != level) {
      if (rest < wanted) return concat(head, wanted);
      if (rest < concat(wanted, '/')) return concat(head, wanted, '/');
      return concat(head, '\xFF');  // No UTF-8 text has this byte.
    }
    if (level.size() == rest.size()) break;
    // The topic has more levels than the filter, as have all that begin like it.
    if (wanted.size() == filter.size()) return concat(head, level, "/\xFF");
    head_bytes += level.size() + 1;
    filter.remove_prefix(wanted.size() + 1);
  }
  return concat(topic, '\0');
}

uint64_t Values::growth_by(const store::Record& record) const {
  if (payload_bytes_of(record) == 0) return 0;
  const auto found = entries_.find(wire::topic_of(record.content));
  const size_t before = found == entries_.end() ? 0 : bytes_of(found->second.value->record());
  return bytes_of(record) - std::min(before, bytes_of(record));
}

// An erasure also covers the commits that were in flight.
void Values::set_from_log(const store::Record& record, Now now) {
  if (!store_.lifetimes.is_erased(record)) set(std::make_shared<const Value>(record), now);
}

bool Values::is_erased(const Value& message) const {
  store::ErasureSet& pending = store_.erasures.pending();
  return !pending.empty() &&
         pending.find_by_time(message.topic(), message.record().stored_unix_us) != nullptr;
}

void Values::set(ValuePtr value, Now now) {
  const store::Record& record = value->record();
  const std::string_view topic = value->topic();
  ++last_serial_;
  if (record.offset != 0 && first_change_.at == kNever) first_change_ = {record.offset, now.steady};

  const bool fits = record.traits.retain || wire::is_broker_topic(topic) || has_room_for(bytes_of(record)) ||
                    has_room_for(growth_by(record));
  if (!fits) {
    warnings_.write(now.steady, log::Level::warning,
                    "a topic's last value is not kept, since retention.retained_max_bytes is reached",
                    {{"topic", topic}});
  }
  auto position = entries_.find(topic);
  const bool has_value = position != entries_.end();
  if (has_value && observer_ != nullptr) observer_->on_outdated(position->second);
  if (!fits || payload_bytes_of(record) == 0) {
    if (has_value) remove(position);
    return;
  }
  if (!has_value) position = entries_.try_emplace(std::string(topic)).first;
  if (!position->second.is_unsaved) changed_.emplace(topic);
  position->second.is_unsaved = true;
  put(position, std::move(value));
}

void Values::put(Entries::iterator position, ValuePtr value) {
  auto& [topic, entry] = *position;
  if (entry.value) uncount(*position);
  bytes_ += bytes_of(value->record());
  if (wire::is_broker_topic(topic)) broker_bytes_ += bytes_of(value->record());
  if (const uint64_t expiry = expiry_of(*value); expiry != 0) by_expiry_.emplace(expiry, topic);
  entry.value = std::move(value);
  entry.serial = last_serial_;
}

void Values::remove(Entries::iterator position) {
  changed_.insert(position->first);
  uncount(*position);
  entries_.erase(position);
}

void Values::uncount(const Entries::value_type& entry) {
  const Value& value = *entry.second.value;
  bytes_ -= bytes_of(value.record());
  if (wire::is_broker_topic(entry.first)) broker_bytes_ -= bytes_of(value.record());
  if (const uint64_t expiry = expiry_of(value); expiry != 0) by_expiry_.erase({expiry, entry.first});
}

void Values::erase(store::Transaction& transaction, const store::Erasure& erasure) {
  std::vector<std::string> topics;
  for (const std::string& filter : erasure.filters) {
    for (auto entry = seek(filter, {}); entry != entries_.end();
         entry = seek(filter, next_after(filter, entry->first))) {
      const bool is_old_enough = entry->second.value->record().stored_unix_us < erasure.before_unix_us;
      if (is_old_enough && wire::matches(filter, entry->first)) topics.push_back(entry->first);
    }
  }
  // The row of a topic that has changed still has an older value, which the erasure may cover.
  const auto bring_up_to_date = [&](const std::string& topic) {
    if (erasure.matches(topic)) save(topic);
  };
  std::ranges::for_each(changed_, bring_up_to_date);
  if (round_) std::ranges::for_each(round_->topics, bring_up_to_date);
  for (const std::string& topic : topics) table_.erase(topic);

  transaction.after_commit([this, topics = std::move(topics), erasure] {
    for (const std::string& topic : topics) {
      if (const auto found = entries_.find(topic); found != entries_.end()) remove(found);
    }
    if (observer_ != nullptr) observer_->on_erased(erasure);
  });
}

size_t Values::save(const std::string& topic) {
  const auto found = entries_.find(topic);
  if (found == entries_.end()) {
    table_.erase(topic);
    return 0;
  }
  const store::Record& record = found->second.value->record();
  table_.write(record);
  return record.content.size();
}

void Values::step(Now now, store::Budget& budget) {
  drop_expired(now, budget);
  if (is_disk_full_ && now.steady < next_round_) return;
  if (!round_) {
    if (!is_round_due(now)) return;
    begin_round();
    next_round_ = now.steady + kRoundInterval;
  }
  is_disk_full_ = !save_some(budget);
  if (is_disk_full_) next_round_ = now.steady + kRoundInterval;
}

void Values::drop_expired(Now now, store::Budget& budget) {
  while (!by_expiry_.empty() && by_expiry_.begin()->first <= now.unix_ms() && !budget.is_spent()) {
    budget.spend(store::cost::kCursorVisit);
    remove(entries_.find(by_expiry_.begin()->second));
  }
}

bool Values::is_round_due(Now now) const {
  if (has_changes()) return now.steady >= next_round_ || needs_log_kept(now);
  // Such a round only shortens the replay.
  const store::Log& log = store_.log;
  return saved_before_ < log.end() - log.tail_messages() ||
         (now.steady >= next_round_ && saved_before_ + kMessagesWorthRound <= log.end());
}

Instant Values::next_deadline(Now now) const {
  Instant deadline = kNever;
  if (is_disk_full_ || has_changes()) deadline = next_round_;
  if (!is_disk_full_ && (round_ || is_round_due(now))) return {};
  if (by_expiry_.empty()) return deadline;
  const uint64_t left_ms = by_expiry_.begin()->first - std::min(by_expiry_.begin()->first, now.unix_ms());
  return std::min(deadline, now.steady + std::min(std::chrono::milliseconds(left_ms), kLongestExpirySleep));
}

// On a full disk retention has to go ahead, since nothing else makes room.
bool Values::needs_log_kept(Now now) const {
  const FirstChange& first = round_ && round_->first.at != kNever ? round_->first : first_change_;
  if (first.at == kNever || is_disk_full_) return false;
  const store::Segment* oldest = store_.log.oldest_whole_segment();
  return (oldest != nullptr && first.offset < oldest->end_offset) ||
         std::cmp_greater_equal(std::chrono::floor<std::chrono::milliseconds>(now.steady - first.at).count(),
                                store_.lifetimes.shortest_age_ms());
}

void Values::begin_round() {
  round_ = {{changed_.rbegin(), changed_.rend()},
            store_.log.end(),
            bytes_,
            first_change_,
            std::exchange(awaiting_round_, {})};
  changed_.clear();
  first_change_ = {};
}

// An entry stays marked as unsaved until it is written, so one that changes again meanwhile is written once.
bool Values::save_some(store::Budget& budget) {
  std::vector<std::string>& topics = round_->topics;
  size_t left = topics.size();
  budget.spend(store::cost::kTransaction);
  const bool is_saved = store_.committer.commit([&](store::Transaction&) {
    while (left > 0 && (left == topics.size() || !budget.is_spent()))
      budget.spend(store::cost::kSqlWrite, static_cast<int64_t>(save(topics[--left])));
    if (left == 0) table_.set_saved_before(round_->log_end);
  });
  if (!is_saved) return false;

  for (; topics.size() > left; topics.pop_back()) {
    if (const auto found = entries_.find(topics.back()); found != entries_.end())
      found->second.is_unsaved = false;
  }
  if (left > 0) return true;
  saved_before_ = round_->log_end;
  bytes_at_last_round_ = round_->bytes;
  for (const std::function<void()>& action : round_->awaiting) action();
  round_.reset();
  store_.committer.sync_soon();
  return true;
}

bool Values::save_all() {
  store::Budget unlimited = store::Budget::unlimited();
  if (round_ && !save_some(unlimited)) return false;
  if (!has_changes() && saved_before_ == store_.log.end()) return true;
  begin_round();
  return save_some(unlimited);
}

}  // namespace pssp::retained
