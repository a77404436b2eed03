#include "broker/persistence/store/append.h"

#include <algorithm>
#include <ranges>

namespace pssp::store {

TopicId Append::add_topic(std::string_view name, int64_t creator) {
  const TopicId topic = log_->topics().add(name, creator);
  new_topics_.push_back(topic);
  trailer_.add(TopicNote{topic, creator, std::string(name)});
  return topic;
}

TopicId Append::own_topic(std::string_view name) {
  const std::optional<TopicId> known = log_->topics().find(name);
  return known ? *known : add_topic(name, 0);
}

uint64_t Append::add(TopicId topic, std::string_view content, bool has_headers, uint32_t expiry_seconds,
                     const Traits& traits) {
  uint64_t& sequence = log_->topics()[topic].given_sequence;
  sequence = std::max(sequence, log_->sequence_floor()) + 1;

  const size_t record_bytes = content.size() + Row::kRecordOverheadBytes;
  if (rows_.empty() || rows_.back()->bytes().size() + record_bytes > row_bytes_) {
    // Room for a whole number of such records, since the cache pays for what a row leaves unused.
    const size_t records =
        std::max<size_t>(1, std::min(expected_bytes_, row_bytes_ - RowHeader::kBytes) / record_bytes);
    rows_.push_back(std::make_shared<Row>(end_offset_, unix_us_, records * record_bytes));
  }
  expected_bytes_ -= std::min(expected_bytes_, record_bytes);
  rows_.back()->add({end_offset_++, topic, sequence, unix_us_, expiry_seconds, has_headers, content, traits});
  return sequence;
}

void Append::take_back() {
  TopicTable& topics = log_->topics();
  for (const auto& row : rows_) {
    for (Offset offset = row->first_offset(); offset < row->end_offset(); ++offset)
      --topics[row->record(offset).topic].given_sequence;
  }
  for (const TopicId topic : std::views::reverse(new_topics_)) topics.take_back(topic);
}

}  // namespace pssp::store
