#include "broker/persistence/store/row.h"

#include "broker/persistence/store/checksum.h"

// body    u64 storedUnixMicroseconds ‖ u32 count ‖ count records ‖ marks
// record  u8 flags ‖ varint topic ‖ varint sequence ‖ [varint expirySeconds] ‖ varint n ‖ content[n]
// mark    varint principal ‖ u8 n ‖ producerId[n] ‖ varint publishId
namespace pssp::store {
namespace {

constexpr uint8_t kRecordHasHeaders = 0x01;
constexpr uint8_t kRecordHasExpiry = 0x02;
// 0x04 is kept for a record whose payload lies outside the row.
constexpr uint8_t kKnownRecordFlags = kRecordHasHeaders | kRecordHasExpiry;
constexpr size_t kCountPosition = kBlobHeaderBytes + sizeof(uint64_t);

Record read_record(ByteReader& reader) {
  Record record;
  const auto flags = reader.read<uint8_t>();
  record.has_headers = (flags & kRecordHasHeaders) != 0;
  record.topic = reader.read_varint();
  record.sequence = reader.read_varint();
  if ((flags & kRecordHasExpiry) != 0) record.expiry_seconds = reader.read_varint();
  record.content = reader.take(reader.read_varint());
  return record;
}

}  // namespace

Row::Row(Offset first_offset, uint64_t stored_unix_us, size_t capacity_bytes)
    : first_offset_(first_offset), stored_unix_us_(stored_unix_us) {
  blob_.reserve(kCountPosition + sizeof(uint32_t) + capacity_bytes);
  begin_blob(blob_);
  blob_.append_be(stored_unix_us);
  blob_.append_be<uint32_t>(0);
  records_end_ = blob_.size();
}

RowPtr Row::parse(Offset first_offset, std::string_view blob) {
  const std::optional<std::string_view> body = open_blob(blob, first_offset);
  if (!body) return nullptr;
  ByteReader reader(*body);
  auto row = std::make_shared<Row>(first_offset, reader.read<uint64_t>(), blob.size());
  for (auto count = reader.read<uint32_t>(); count > 0; --count) {
    if (reader.at_end() || (reader.rest().front() & ~kKnownRecordFlags) != 0) return nullptr;
    row->starts_.push_back(blob.size() - reader.rest().size());
    read_record(reader);
  }
  if (!reader.ok()) return nullptr;
  row->records_end_ = blob.size() - reader.rest().size();
  row->blob_.clear();
  row->blob_.append(blob);
  return row;
}

void Row::add(const Record& record) {
  starts_.push_back(blob_.size());
  const bool expires = record.expiry_seconds != 0;
  blob_.append_be<uint8_t>((record.has_headers ? kRecordHasHeaders : 0) | (expires ? kRecordHasExpiry : 0));
  blob_.append_varint(record.topic);
  blob_.append_varint(record.sequence);
  if (expires) blob_.append_varint(record.expiry_seconds);
  blob_.append_varint(record.content.size());
  blob_.append(record.content);
  records_end_ = blob_.size();
}

void Row::add(const Mark& mark) {
  blob_.append_varint(mark.principal);
  blob_.append_sized<uint8_t>(mark.producer_id);
  blob_.append_varint(mark.publish_id);
}

void Row::finish() {
  store_be(blob_.data() + kCountPosition, static_cast<uint32_t>(starts_.size()));
  finish_blob(blob_, first_offset_);
}

Record Row::record(Offset offset) const {
  PSSP_CHECK(holds(offset));
  ByteReader reader(blob().substr(starts_[offset - first_offset_]));
  Record record = read_record(reader);
  record.offset = offset;
  record.stored_unix_us = stored_unix_us_;
  return record;
}

std::vector<Mark> Row::marks() const {
  std::vector<Mark> marks;
  for (ByteReader reader(blob().substr(records_end_)); !reader.at_end();) {
    marks.push_back(
        {static_cast<int64_t>(reader.read_varint()), reader.take_sized<uint8_t>(), reader.read_varint()});
  }
  return marks;
}

}  // namespace pssp::store
