#include "broker/persistence/recovery/cursor_walk.h"

#include <algorithm>

#include "broker/persistence/store/carried_messages.h"
#include "common/wire/topic.h"

namespace pssp::recovery {

std::string describe_cursor(const store::SavedCursor& cursor) {
  const store::CursorKey& key = cursor.key;
  const char* kind = key.is_group() ? "group " : key.name.empty() ? "not yet used" : "worker ";
  return concat("cursor ", cursor.id, " (", kind, printable(key.name), ", ", printable(key.filter), ')');
}

CursorWalk::CursorWalk(Source& source, LogWalk& log, Findings& findings, const Visitor& visit)
    : source_(source), log_(log), findings_(findings) {
  source.scan(
      "cursors", "principal, filter, name, idle_since_ms, state",
      [this](const Statement& row) { read_cursor(row); },
      [this] {
        lacks_cursors_ = true;
        findings_.add("cursors: those after ", cursors_.empty() ? 0 : cursors_.rbegin()->first,
                      " cannot all be read");
      });
  source.scan(
      "carried", "cursor, offset, topic, bytes, expires_ms, stored_us, data",
      [&](const Statement& row) { read_copy(row, visit); },
      [this] { findings_.add("carried messages: some cannot be read"); });
  for (const auto& [id, cursor] : cursors_) check_progress(cursor);
  check_owners();
}

void CursorWalk::read_cursor(const Statement& row) {
  const auto id = static_cast<store::CursorId>(row.integer(0));
  store::SavedCursor saved{
      id,
      {static_cast<int64_t>(row.integer(1)), std::string(row.bytes(2)), std::string(row.bytes(3))},
      row.integer(4)};
  if (!wire::is_valid_filter(saved.key.filter) || !is_valid_utf8(saved.key.name)) {
    lacks_cursors_ = true;
    return findings_.add(describe_cursor(saved), ": its name or filter is damaged");
  }
  std::optional<store::Progress> progress = store::CursorTable::parse_progress(id, row.bytes(5));
  if (progress) {
    saved.progress = std::move(*progress);
  } else {
    findings_.add(describe_cursor(saved), ": its progress fails its checksum");
  }
  cursors_[id] = {.saved = std::move(saved), .is_restarted = !progress};
}

void CursorWalk::read_copy(const Statement& row, const Visitor& visit) {
  const auto id = static_cast<store::CursorId>(row.integer(1));
  const store::Posting listed{row.integer(2), static_cast<store::TopicId>(row.integer(3)),
                              static_cast<uint32_t>(row.integer(4)), row.integer(5)};
  const auto report = [&](const char* what) {
    findings_.add("offset ", listed.offset, ": the copy carried for cursor ", id, what);
  };
  const auto cursor = cursors_.find(id);
  if (cursor == cursors_.end()) return report(" has no such cursor");
  const store::RowPtr copy = store::Row::parse(listed.offset, row.bytes(7));
  if (!copy || !copy->holds(listed.offset)) {
    cursor->second.damaged_copies.push_back(listed);
    return report(" is damaged");
  }
  const store::Record record = copy->record(listed.offset);
  const store::Posting actual = record.posting();
  if (!log_.confirm_topic(record) || actual.topic != listed.topic || actual.bytes != listed.bytes ||
      actual.expires_unix_ms != listed.expires_unix_ms || record.stored_unix_us != row.integer(6)) {
    report(" disagrees with its entry or its topic");
  }
  cursor->second.carried_bytes += actual.bytes + store::CarriedMessages::kOverheadBytes;
  visit(id, record);
}

void CursorWalk::check_progress(const Found& cursor) {
  if (cursor.is_restarted) return;
  const store::Progress& progress = cursor.saved.progress;
  store::Offset reached = std::max(progress.next, progress.sent_before);
  bool has_topics = true;
  for (const store::Progress::Unsettled& entry : progress.unsettled) {
    reached = std::max(reached, entry.posting.offset + 1);
    has_topics &= entry.posting.topic < log_.topic_names().size();
  }
  for (const store::Progress::Lane& lane : progress.lanes)
    has_topics &= lane.topic < log_.topic_names().size();
  if (!has_topics) findings_.add(describe_cursor(cursor.saved), ": it refers to a topic that is missing");
  if (reached > log_.end()) {
    findings_.add(describe_cursor(cursor.saved), ": it is at offset ", reached, ", beyond what can be read");
    log_.expect_offsets_before(reached);
  }
  if (cursor.damaged_copies.empty() && cursor.carried_bytes != progress.carried_bytes) {
    findings_.add(describe_cursor(cursor.saved), ": it has ", cursor.carried_bytes,
                  " bytes of carried messages, and should have ", progress.carried_bytes);
  }
}

// Names and filters have no checksum, but the grants repeat them. If these queries fail, so does SQLite's own
// check.
void CursorWalk::check_owners() {
  const auto report = [this](const char* sql, const char* what) {
    source_.read(sql, [&](const Statement& row) {
      lacks_cursors_ = true;
      findings_.add(printable(row.bytes(0)), what);
    });
  };
  report(
      "SELECT 'cursor ' || id FROM cursors WHERE principal != 0 AND principal NOT IN (SELECT id FROM "
      "principals)",
      ": its principal is missing");
  report(
      "SELECT 'group ' || share_group || ', ' || filter FROM grants WHERE share_group != '' "
      "EXCEPT SELECT 'group ' || name || ', ' || filter FROM cursors WHERE principal = 0",
      ": it is granted, but has no cursor");
}

}  // namespace pssp::recovery
