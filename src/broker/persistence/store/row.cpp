#include "broker/persistence/store/row.h"

#include <algorithm>

#include "broker/persistence/store/checksum.h"

// row     b7 "ROW" ‖ u64 checksum ‖ u32 bytes ‖ u32 segment ‖ u32 count ‖ u64 firstOffset
//         ‖ u64 storedUnixMicroseconds ‖ count records
// record  u8 flags ‖ varint topic ‖ varint sequence ‖ [varint expirySeconds] ‖ [u64 origin]
//         ‖ varint n ‖ content[n]
//
// The checksum is XXH3-64 of all that follows it, seeded with the log's key.
namespace pssp::store {
namespace {

constexpr std::string_view kRowMagic = "\xb7ROW";
constexpr size_t kRowChecksumAt = kRowMagic.size();
constexpr size_t kRowFieldsAt = kRowChecksumAt + sizeof(uint64_t);

constexpr uint8_t kRecordHasHeaders = 0x01;
constexpr uint8_t kRecordHasExpiry = 0x02;
constexpr uint8_t kRecordUnusedFlag = 0x04;  // It is kept for a payload that lies outside the row.
constexpr uint8_t kRecordRetain = 0x08;
constexpr uint8_t kRecordIsLastValue = 0x10;
constexpr uint8_t kRecordIsQos2 = 0x20;
constexpr uint8_t kRecordHasOrigin = 0x40;
constexpr uint8_t kRecordIsBlank = 0x80;

uint8_t flags_of(const Record& record) {
  const Traits& traits = record.traits;
  return (record.has_headers ? kRecordHasHeaders : 0) | (record.expiry_seconds != 0 ? kRecordHasExpiry : 0) |
         (traits.retain ? kRecordRetain : 0) | (traits.is_last_value ? kRecordIsLastValue : 0) |
         (traits.is_qos2 ? kRecordIsQos2 : 0) | (traits.origin != 0 ? kRecordHasOrigin : 0) |
         (record.is_blank ? kRecordIsBlank : 0);
}

uint64_t checksum_of_row(std::string_view row, LogKey key) {
  return checksum(row.substr(kRowFieldsAt), static_cast<uint64_t>(key));
}

Record read_record(ByteReader& reader) {
  Record record;
  const auto flags = reader.read<uint8_t>();
  record.has_headers = (flags & kRecordHasHeaders) != 0;
  record.traits.retain = (flags & kRecordRetain) != 0;
  record.traits.is_last_value = (flags & kRecordIsLastValue) != 0;
  record.traits.is_qos2 = (flags & kRecordIsQos2) != 0;
  record.is_blank = (flags & kRecordIsBlank) != 0;
  record.topic = reader.read_varint();
  record.sequence = reader.read_varint();
  if ((flags & kRecordHasExpiry) != 0) record.expiry_seconds = reader.read_varint();
  if ((flags & kRecordHasOrigin) != 0) record.traits.origin = reader.read<uint64_t>();
  record.content = reader.take(reader.read_varint());
  return record;
}

}  // namespace

std::optional<RowHeader> RowHeader::read(std::string_view bytes) {
  if (bytes.size() < kBytes || !bytes.starts_with(kRowMagic)) return std::nullopt;
  ByteReader reader(bytes.substr(kRowFieldsAt));
  const RowHeader header{reader.read<uint32_t>(), reader.read<uint32_t>(), reader.read<uint32_t>(),
                         reader.read<uint64_t>(), reader.read<uint64_t>()};
  return header.bytes >= kBytes ? std::optional(header) : std::nullopt;
}

void RowHeader::write(ByteBuffer& row, LogKey key) const {
  kRowMagic.copy(row.data(), kRowMagic.size());
  char* at = store_be(store_be(store_be(row.data() + kRowFieldsAt, bytes), segment), records);
  store_be(store_be(at, first_offset), stored_unix_us);
  store_be(row.data() + kRowChecksumAt, checksum_of_row(row.view(), key));
}

bool is_sound_row(std::string_view row, LogKey key) {
  return row.size() >= RowHeader::kBytes &&
         ByteReader(row.substr(kRowChecksumAt)).read<uint64_t>() == checksum_of_row(row, key);
}

size_t find_row_start(std::string_view bytes, size_t from) {
  return bytes.find(kRowMagic, from);
}

Row::Row(Offset first_offset, uint64_t stored_unix_us, size_t capacity_bytes)
    : first_offset_(first_offset), stored_unix_us_(stored_unix_us) {
  bytes_.reserve(RowHeader::kBytes + capacity_bytes);
  bytes_.extend(RowHeader::kBytes);
}

RowPtr Row::parse(std::string_view bytes, LogKey key) {
  const std::optional<RowHeader> header = RowHeader::read(bytes);
  if (!header || header->is_trailer() || header->bytes > bytes.size()) return nullptr;
  bytes = bytes.substr(0, header->bytes);
  if (!is_sound_row(bytes, key)) return nullptr;

  auto row =
      std::make_shared<Row>(header->first_offset, header->stored_unix_us, bytes.size() - RowHeader::kBytes);
  row->starts_.reserve(std::min<size_t>(header->records, bytes.size()));
  ByteReader reader(bytes.substr(RowHeader::kBytes));
  for (uint32_t count = header->records; count > 0; --count) {
    if (reader.at_end() || (reader.rest().front() & kRecordUnusedFlag) != 0) return nullptr;
    row->starts_.push_back(bytes.size() - reader.rest().size());
    read_record(reader);
  }
  if (!reader.ok()) return nullptr;
  row->bytes_.clear();
  row->bytes_.append(bytes);
  return row;
}

std::vector<RowPtr> Row::parse_all(std::string_view bytes, LogKey key) {
  std::vector<RowPtr> rows;
  for (size_t at = find_row_start(bytes, 0); at != std::string_view::npos;) {
    RowPtr row = parse(bytes.substr(at), key);
    at = find_row_start(bytes, at + (row ? row->bytes().size() : 1));
    if (row) rows.push_back(std::move(row));
  }
  return rows;
}

void Row::add(const Record& record) {
  starts_.push_back(bytes_.size());
  bytes_.append_be(flags_of(record));
  bytes_.append_varint(record.topic);
  bytes_.append_varint(record.sequence);
  if (record.expiry_seconds != 0) bytes_.append_varint(record.expiry_seconds);
  if (record.traits.origin != 0) bytes_.append_be(record.traits.origin);
  bytes_.append_varint(record.content.size());
  bytes_.append(record.content);
}

void Row::finish(SegmentId segment, LogKey key) {
  RowHeader{static_cast<uint32_t>(bytes_.size()), segment, static_cast<uint32_t>(starts_.size()),
            first_offset_, stored_unix_us_}
      .write(bytes_, key);
}

Record Row::record(Offset offset) const {
  PSSP_CHECK(holds(offset));
  ByteReader reader(bytes().substr(starts_[offset - first_offset_]));
  Record record = read_record(reader);
  record.offset = offset;
  record.stored_unix_us = stored_unix_us_;
  return record;
}

}  // namespace pssp::store
