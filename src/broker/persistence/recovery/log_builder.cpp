#include "broker/persistence/recovery/log_builder.h"

#include "broker/persistence/store/topic_table.h"
#include "common/base/text.h"

namespace pssp::recovery {

LogBuilder::LogBuilder(store::Database& database, store::Disk* disk)
    : database_(database),
      disk_(disk),
      key_(store::LogKey{database.integer("SELECT log_key FROM log_state")}) {
  if (disk_ == nullptr) {
    database_.execute(kCreateRowTable);
    return;
  }
  if (!disk_->create_folder(store::make_stamp(key_, 0)))
    throw store::StorageFull(concat("the disk that holds ", printable(database_.path()), " is full"));
  database_.run("UPDATE log_state SET has_folder = 1");
}

void LogBuilder::add(const store::Row& row, bool is_carried) {
  is_carried &= !has_whole_segment_;
  if (builder_) {
    const store::Segment& segment = builder_->segment();
    const bool is_near = row.first_offset() == segment.end_offset ||
                         row.end_offset() - segment.first_offset <= sizes_.segment_messages;
    if (!(is_carried || (!segment.is_carried && is_near)) || builder_->is_full()) close_segment();
  }
  if (builder_ && !is_carried && row.first_offset() != builder_->segment().end_offset) builder_->note_hole();
  if (!builder_) begin_segment(is_carried);
  const std::string_view stored = builder_->add(row);
  if (disk_ == nullptr)
    database_.run("INSERT INTO log VALUES (?, ?)", row.first_offset(), store::Blob{stored});
  for (store::Offset offset = row.first_offset(); offset < row.end_offset(); ++offset) {
    const store::Record record = row.record(offset);
    if (record.topic >= topics_.size()) topics_.resize(size_t{record.topic} + 1);
    topics_[record.topic].last_sequence = record.sequence;
  }
}

void LogBuilder::begin_segment(bool is_carried) {
  has_whole_segment_ |= !is_carried;
  transaction_.emplace(database_);
  builder_.emplace(store::Segment{.id = ++last_segment_, .is_carried = is_carried}, key_, sizes_);
}

void LogBuilder::close_segment() {
  if (!builder_) return;
  builder_->write_postings(database_, [this](store::TopicId topic) {
    const store::SegmentBuilder::RunEnd end = topics_[topic];
    topics_[topic].previous_segment = last_segment_;
    return end;
  });
  if (disk_ != nullptr) builder_->write_file(database_, *disk_, last_segment_);
  builder_->write_segment(database_);
  builder_.reset();
  transaction_->commit();
  transaction_.reset();
  database_.checkpoint_if_due();
}

// The floor stands in for the counters of topics that have no message left, since no sequence exceeds its
// message's offset.
void LogBuilder::finish(const Catalog& catalog, store::Offset next_offset) {
  close_segment();
  const store::SegmentId next_segment = last_segment_ + 1;
  const std::vector<std::string>& names = catalog.topic_names;
  topics_.resize(names.size());
  store::TopicTable table(database_);
  store::Transaction names_first(database_);  // The table writes counters only for names that are committed.
  for (store::TopicId id = 0; id < names.size(); ++id) {
    table.put(id, names[id], catalog.topic_creators[id]);
    table.write(names_first, id);
    table[id].closed_sequence = topics_[id].last_sequence;
    table[id].last_segment = topics_[id].previous_segment;
    table.note_lag(id, next_segment);
  }
  names_first.commit();

  store::Transaction transaction(database_);
  table.write_counters(transaction, next_segment, SIZE_MAX, std::nullopt);
  database_.run(
      "UPDATE log_state SET tail_offset = ?1, durable_end = ?1, sequence_floor = ?1 - 1, next_segment = ?2, "
      "counters_from_segment = ?2, next_tail = ?2",
      next_offset, next_segment);
  transaction.commit();
}

}  // namespace pssp::recovery
