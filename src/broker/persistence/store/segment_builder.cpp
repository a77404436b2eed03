#include "broker/persistence/store/segment_builder.h"

#include <algorithm>

#include "common/base/text.h"

namespace pssp::store {

ByteBuffer rewrite_row(const Row& row, SegmentId segment, LogKey key) {
  ByteBuffer bytes(row.bytes());
  RowHeader{static_cast<uint32_t>(bytes.size()), segment,
            static_cast<uint32_t>(row.end_offset() - row.first_offset()), row.first_offset(),
            row.stored_unix_us()}
      .write(bytes, key);
  return bytes;
}

void write_whole_file(Disk& disk, FileId file, std::string_view contents) {
  const auto blocks = std::make_shared<Blocks>(std::max<size_t>(contents.size(), 1));
  std::fill(blocks->data() + contents.copy(blocks->data(), contents.size()), blocks->data() + blocks->size(),
            '\0');
  int outcome = 0;
  const auto note_outcome = [&outcome](int error) { outcome = error; };
  const auto wait_for = [&](std::string_view action) {
    while (!disk.is_idle()) disk.wait();
    if (outcome == ENOSPC || outcome == EDQUOT)
      throw StorageFull(concat("the disk that holds ", printable(disk.folder()), " is full"));
    if (outcome != 0) disk.fail(action, file, outcome);
  };
  disk.create(file, blocks->size(), note_outcome);
  wait_for("create");
  disk.write(file, 0, blocks, note_outcome);
  wait_for("write to");
}

std::string_view SegmentBuilder::add(const Row& row) {
  extend({row.first_offset(), row.end_offset()}, row.stored_unix_us());
  for (Offset offset = row.first_offset(); offset < row.end_offset(); ++offset) {
    const Record record = row.record(offset);
    postings_.push_back({record.posting(), record.sequence});
  }
  const size_t position = rows_.size();
  layout_.add(row, position, options_.row_bytes);
  rows_.append(rewrite_row(row, segment_.id, key_).view());
  return rows_.view().substr(position);
}

void SegmentBuilder::add_lost(const Posting& posting, uint64_t stored_unix_us) {
  extend({posting.offset, posting.offset + 1}, stored_unix_us);
  postings_.push_back({posting});
}

void SegmentBuilder::extend(OffsetRange offsets, uint64_t stored_unix_us) {
  if (segment_.first_offset == 0) segment_.first_offset = offsets.first;
  if (postings_.empty()) segment_.first_stored_unix_us = stored_unix_us;
  segment_.end_offset = std::max(segment_.end_offset, offsets.end);
  segment_.last_stored_unix_us = std::max(segment_.last_stored_unix_us, stored_unix_us);
}

bool SegmentBuilder::is_full() const {
  return rows_.size() >= options_.min_file_bytes || postings_.size() >= options_.segment_messages;
}

void SegmentBuilder::write_postings(Database& database, const std::function<RunEnd(TopicId)>& end_run) {
  std::sort(postings_.begin(), postings_.end(), [](const Indexed& a, const Indexed& b) {
    return std::pair(a.posting.topic, a.posting.offset) < std::pair(b.posting.topic, b.posting.offset);
  });
  PostingsWriter writer(database, segment_);
  for (auto next = postings_.begin(); next != postings_.end();) {
    const TopicId topic = next->posting.topic;
    const RunEnd end = segment_.is_carried ? RunEnd() : end_run(topic);
    for (; next != postings_.end() && next->posting.topic == topic; ++next)
      writer.add_posting(next->posting, end.last_sequence - next->sequence);
    writer.end_topic(topic, end.last_sequence, end.previous_segment);
  }
  writer.finish();
}

void SegmentBuilder::write_file(Database& database, Disk& disk, FileId file) {
  write_whole_file(disk, file, rows_.view());
  segment_.file = file;
  segment_.file_bytes = rows_.size();
  database.run("INSERT INTO layouts VALUES (?, ?)", segment_.id, Blob{layout_.pack(segment_.id).view()});
}

void SegmentBuilder::write_segment(Database& database) {
  const uint64_t index_bytes = database.integer(
      "SELECT (SELECT total(length(data)) FROM postings WHERE segment_and_topic >= ?1 << 32 AND "
      "segment_and_topic < (?1 + 1) << 32) + (SELECT total(length(data)) FROM layouts WHERE segment = ?1)",
      segment_.id);
  segment_.row_bytes = rows_.size();
  segment_.bytes = rows_.size() + index_bytes;
  segment_.has_expiry = std::any_of(postings_.begin(), postings_.end(),
                                    [](const Indexed& each) { return each.posting.expires_unix_ms != 0; });
  write_segment_row(database, segment_);
}

}  // namespace pssp::store
