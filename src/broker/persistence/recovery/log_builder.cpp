#include "broker/persistence/recovery/log_builder.h"

#include <algorithm>
#include <tuple>

#include "broker/persistence/store/topic_table.h"
#include "common/base/text.h"

namespace pssp::recovery {

void LogBuilder::add(const store::Row& row) {
  constexpr store::Options kSizes;
  if (row.first_offset() != segment_.end_offset || segment_.bytes >= kSizes.segment_bytes ||
      postings_.size() >= kSizes.segment_messages) {
    seal();
  }
  if (!transaction_) {
    transaction_.emplace(database_);
    segment_ = {.id = segment_.id + 1, .first_offset = row.first_offset()};
  }
  rows_.insert(row);
  marks_.note(row);
  segment_.end_offset = row.end_offset();
  segment_.last_stored_unix_us = row.stored_unix_us();
  segment_.bytes += row.blob().size();
  for (store::Offset offset = row.first_offset(); offset < row.end_offset(); ++offset) {
    const store::Record record = row.record(offset);
    postings_.push_back(record.posting());
    if (record.topic >= topics_.size()) topics_.resize(size_t{record.topic} + 1);
    topics_[record.topic].last_sequence = record.sequence;
  }
}

void LogBuilder::seal() {
  if (!transaction_) return;
  std::sort(postings_.begin(), postings_.end(), [](const store::Posting& a, const store::Posting& b) {
    return std::tie(a.topic, a.offset) < std::tie(b.topic, b.offset);
  });
  store::PostingsWriter writer(database_, segment_);
  for (size_t i = 0; i < postings_.size(); ++i) {
    const store::TopicId id = postings_[i].topic;
    writer.add_posting(postings_[i]);
    if (i + 1 < postings_.size() && postings_[i + 1].topic == id) continue;
    writer.end_topic(id, topics_[id].last_sequence, std::exchange(topics_[id].last_segment, segment_.id));
  }
  segment_.bytes += writer.finish();
  database_.run("INSERT INTO segments VALUES (?, ?, ?, ?, ?)", segment_.id, segment_.first_offset,
                segment_.end_offset, segment_.last_stored_unix_us, segment_.bytes);
  marks_.write_tail(*transaction_);
  transaction_->commit();
  transaction_.reset();
  postings_.clear();
  database_.checkpoint_if_due();
}

void LogBuilder::finish(const std::vector<std::string>& names, store::Offset end) {
  seal();
  const store::SegmentId next_segment = segment_.id + 1;
  topics_.resize(names.size());
  store::TopicTable table(database_);
  for (size_t i = 0; i < names.size(); ++i) {
    // IDs have no holes. No client can publish to the stand-in, and no message has it.
    const store::TopicId id = table.add(names[i].empty() ? concat("$lost/", i) : names[i]);
    table[id].sealed_sequence = topics_[id].last_sequence;
    table[id].last_segment = topics_[id].last_segment;
    table.note_lag(id, next_segment);
  }
  store::Transaction transaction(database_);
  table.write_from(0);
  table.write_counters(transaction, next_segment, SIZE_MAX, std::nullopt);
  database_.run("UPDATE log_state SET tail_offset = ?1, next_segment = ?2, counters_from_segment = ?2", end,
                next_segment);
  transaction.commit();
}

}  // namespace pssp::recovery
