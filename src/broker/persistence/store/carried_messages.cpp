#include "broker/persistence/store/carried_messages.h"

namespace pssp::store {
namespace {

Posting read_carried_posting(const Query& query) {
  return {query.integer(0), static_cast<TopicId>(query.integer(1)), static_cast<uint32_t>(query.integer(2)),
          query.integer(3)};
}

}  // namespace

uint64_t CarriedMessages::add(CursorId cursor, const Record& record) {
  Row row(record.offset, record.stored_unix_us, record.content.size() + kOverheadBytes);
  row.add(record);
  row.finish();
  const Posting posting = record.posting();
  database_.run("INSERT INTO carried VALUES (?, ?, ?, ?, ?, ?, ?)", cursor, posting.offset, posting.topic,
                posting.bytes, posting.expires_unix_ms, record.stored_unix_us, Blob{row.blob()});
  return posting.bytes + kOverheadBytes;
}

uint64_t CarriedMessages::erase_before(CursorId cursor, Offset end) {
  uint64_t bytes = 0;
  Query query =
      database_.query("DELETE FROM carried WHERE cursor = ? AND offset < ? RETURNING bytes", cursor, end);
  while (query.next()) bytes += query.integer(0) + kOverheadBytes;
  return bytes;
}

void CarriedMessages::scan(CursorId cursor, std::optional<TopicId> topic, Offset from, size_t limit,
                           std::vector<Posting>& out) {
  Query query = database_.query(
      "SELECT offset, topic, bytes, expires_ms FROM carried "
      "WHERE cursor = ? AND offset >= ? AND (? OR topic = ?) ORDER BY offset LIMIT ?",
      cursor, from, !topic, topic.value_or(0), limit);
  while (query.next()) out.push_back(read_carried_posting(query));
}

RowPtr CarriedMessages::row_of(CursorId cursor, Offset offset) {
  Query query = database_.query("SELECT data FROM carried WHERE cursor = ? AND offset = ?", cursor, offset);
  return query.next() ? Row::parse(offset, query.bytes(0)) : nullptr;
}

std::optional<Offset> CarriedMessages::find_time(CursorId cursor, uint64_t unix_us) {
  Query query = database_.query(
      "SELECT offset FROM carried WHERE cursor = ? AND stored_us >= ? ORDER BY offset LIMIT 1", cursor,
      unix_us);
  return query.next() ? std::optional(query.integer(0)) : std::nullopt;
}

std::optional<Posting> CarriedMessages::find_sequence(CursorId cursor, TopicId topic, uint64_t sequence) {
  Query query =
      database_.query("SELECT offset, data FROM carried WHERE cursor = ? AND topic = ?", cursor, topic);
  while (query.next()) {
    const RowPtr row = Row::parse(query.integer(0), query.bytes(1));
    if (!row) continue;
    const Record record = row->record(row->first_offset());
    if (record.sequence == sequence) return record.posting();
  }
  return std::nullopt;
}

std::vector<CarriedMessages::Entry> CarriedMessages::stored_before(uint64_t unix_us, size_t limit) {
  std::vector<Entry> entries;
  Query query = database_.query(
      "SELECT offset, topic, bytes, expires_ms, cursor FROM carried WHERE stored_us < ? "
      "ORDER BY stored_us, offset LIMIT ?",
      unix_us, limit);
  while (query.next())
    entries.push_back({static_cast<CursorId>(query.integer(4)), read_carried_posting(query)});
  return entries;
}

}  // namespace pssp::store
