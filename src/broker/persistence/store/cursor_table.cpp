#include "broker/persistence/store/cursor_table.h"

#include "broker/persistence/store/checksum.h"
#include "common/base/text.h"

// All varints:
// body       next ‖ sentBefore ‖ gapMessages ‖ gapThrough ‖ gapIsDamage ‖ unused
//            ‖ n ‖ n unsettled ‖ m ‖ m lanes ‖ [n suspicions ‖ k ‖ k forfeited ‖ gapErased
//            ‖ gapErasedThrough], which schema 2 lacks
// unsettled  offset − the one before ‖ topic ‖ bytes ‖ expiresUnixMilliseconds ‖ failedAttempts × 2 + wasSent
// lane       topic ‖ next
// forfeited  first ‖ end
namespace pssp::store {
namespace {

ByteBuffer pack_progress(CursorId id, const Progress& progress) {
  ByteBuffer blob;
  const auto put = [&blob](auto... values) { (blob.append_varint(static_cast<uint64_t>(values)), ...); };
  begin_blob(blob);
  put(progress.next, progress.sent_before, progress.gap.messages, progress.gap.through,
      progress.gap.is_damage, 0);
  put(progress.unsettled.size());
  Offset previous = 0;
  for (const auto& [posting, failed_attempts, was_sent, suspicion] : progress.unsettled) {
    put(posting.offset - std::exchange(previous, posting.offset), posting.topic, posting.bytes,
        posting.expires_unix_ms, failed_attempts * 2 + static_cast<int>(was_sent));
  }
  put(progress.lanes.size());
  for (const Progress::Lane& lane : progress.lanes) put(lane.topic, lane.next);
  for (const Progress::Unsettled& entry : progress.unsettled) put(entry.suspicion);
  put(progress.forfeited.size());
  for (const OffsetRange& range : progress.forfeited) put(range.first, range.end);
  put(progress.gap.erased, progress.gap.erased_through);
  finish_blob(blob, id);
  return blob;
}

}  // namespace

// A cursor that was moved back since may have the same offset anew, but then with fewer attempts.
bool Progress::settle(const DeadLetterNote& note) {
  const auto is_original = [&](const Unsettled& entry) {
    const auto found =
        std::partition_point(note.originals.begin(), note.originals.end(),
                             [&](const auto& original) { return original.offset < entry.posting.offset; });
    return found != note.originals.end() && found->offset == entry.posting.offset &&
           found->failed_attempts <= entry.failed_attempts;
  };
  return std::erase_if(unsettled, is_original) > 0;
}

std::optional<Progress> CursorTable::parse_progress(CursorId id, std::string_view blob) {
  Progress progress;
  if (blob.empty()) return progress;
  const std::optional<std::string_view> body = open_blob(blob, id);
  if (!body) return std::nullopt;
  ByteReader reader(*body);
  progress.next = reader.read_varint();
  progress.sent_before = reader.read_varint();
  progress.gap = {reader.read_varint(), reader.read_varint(), reader.read_varint() != 0};
  reader.read_varint();  // Schema 2 kept a count of bytes here.
  Offset offset = 0;
  for (uint64_t count = reader.read_varint(); count > 0 && reader.ok(); --count) {
    offset += reader.read_varint();
    const Posting posting{offset, static_cast<TopicId>(reader.read_varint()),
                          static_cast<uint32_t>(reader.read_varint()), reader.read_varint()};
    const uint64_t history = reader.read_varint();
    progress.unsettled.push_back({posting, static_cast<uint16_t>(history / 2), history % 2 != 0});
  }
  for (uint64_t count = reader.read_varint(); count > 0 && reader.ok(); --count) {
    progress.lanes.push_back({static_cast<TopicId>(reader.read_varint()), reader.read_varint()});
  }
  if (!reader.at_end()) {
    for (Progress::Unsettled& entry : progress.unsettled) entry.suspicion = Suspicion{reader.read<uint8_t>()};
  }
  for (uint64_t count = reader.at_end() ? 0 : reader.read_varint(); count > 0 && reader.ok(); --count) {
    progress.forfeited.push_back({reader.read_varint(), reader.read_varint()});
  }
  if (!reader.at_end()) {
    progress.gap.erased = reader.read_varint();
    progress.gap.erased_through = reader.read_varint();
  }
  return reader.ok() ? std::optional(std::move(progress)) : std::nullopt;
}

void CursorTable::for_each(const std::function<void(SavedCursor)>& visit) {
  Query query = database_.query("SELECT id, principal, filter, name, idle_since_ms, state FROM cursors");
  while (query.next()) {
    const CursorId id = query.integer(0);
    std::optional<Progress> progress = parse_progress(id, query.bytes(5));
    if (!progress) throw Damage(concat("cursor ", id));
    visit({id,
           {static_cast<int64_t>(query.integer(1)), query.text(2), query.text(3)},
           query.integer(4),
           std::move(*progress)});
  }
}

CursorId CursorTable::last_id() {
  return database_.integer("SELECT seq FROM sqlite_sequence WHERE name = 'cursors'");
}

void CursorTable::write(const SavedCursor& cursor) {
  const ByteBuffer state = pack_progress(cursor.id, cursor.progress);
  database_.run("INSERT OR REPLACE INTO cursors VALUES (?, ?, ?, ?, ?, ?)", cursor.id, cursor.key.principal,
                cursor.key.filter, cursor.key.name, cursor.idle_since_unix_ms, Blob{state.view()});
}

void CursorTable::settle(const DeadLetterNote& note) {
  std::optional<Progress> progress;
  if (Query query = database_.query("SELECT state FROM cursors WHERE id = ?", note.cursor); query.next()) {
    progress = parse_progress(note.cursor, query.bytes(0));
    if (!progress) throw Damage(concat("cursor ", note.cursor));
  }
  if (progress && progress->settle(note)) {
    database_.run("UPDATE cursors SET state = ? WHERE id = ?",
                  Blob{pack_progress(note.cursor, *progress).view()}, note.cursor);
  }
}

void CursorTable::erase(CursorId id) {
  database_.run("DELETE FROM cursors WHERE id = ?", id);
}

}  // namespace pssp::store
