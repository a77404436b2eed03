#include "broker/persistence/recovery/cursor_walk.h"

#include <algorithm>

#include "broker/persistence/store/schema_two.h"
#include "common/wire/topic.h"

namespace pssp::recovery {

std::string describe_cursor(const store::SavedCursor& cursor) {
  const store::CursorKey& key = cursor.key;
  const char* kind = key.is_group() ? "group " : key.is_waiting_for_device() ? "not yet used" : "worker ";
  return concat("cursor ", cursor.id, " (", kind, printable(key.name), ", ", printable(key.filter), ')');
}

CursorWalk::CursorWalk(Source& source, Catalog& catalog, Findings& findings)
    : source_(source), catalog_(catalog), findings_(findings) {
  source.scan(
      "cursors", "principal, filter, name, idle_since_ms, state",
      [this](const Statement& row) { read_cursor(row); },
      [this] {
        lacks_cursors_ = true;
        findings_.add("cursors: those after ", cursors_.empty() ? 0 : cursors_.rbegin()->first,
                      " cannot all be read");
      });
  if (!source.is_schema_two()) return;
  source.scan(
      "carried", "cursor, offset, topic, bytes, expires_ms, stored_us, data",
      [this](const Statement& row) { read_copy(row); },
      [this] { findings_.add("carried messages: some cannot be read"); });
  const std::vector<std::string>& names = catalog.topic_names;
  copies_.finish([&names](store::TopicId topic) { return topic < names.size() ? names[topic] : ""; });
}

void CursorWalk::check_against(LogWalk& log) {
  for (const store::DeadLetterNote& note : log.notes().dead_letters) {
    if (const auto cursor = cursors_.find(note.cursor); cursor != cursors_.end())
      cursor->second.saved.progress.settle(note);
  }
  for (const auto& [id, cursor] : cursors_) check_progress(cursor, log);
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
  cursors_[id] = {.saved = std::move(saved),
                  .is_restarted = !progress,
                  .expected_copy_bytes =
                      source_.is_schema_two() ? store::schema_two::carried_bytes_of(id, row.bytes(5)) : 0};
}

void CursorWalk::read_copy(const Statement& row) {
  const auto id = static_cast<store::CursorId>(row.integer(1));
  const store::Posting listed{row.integer(2), static_cast<store::TopicId>(row.integer(3)),
                              static_cast<uint32_t>(row.integer(4)), row.integer(5)};
  const auto report = [&](const char* what) {
    findings_.add("offset ", listed.offset, ": the copy carried for cursor ", id, what);
  };
  const auto cursor = cursors_.find(id);
  if (cursor == cursors_.end()) return report(" has no such cursor");
  const store::RowPtr copy = store::schema_two::parse_row(listed.offset, row.bytes(7)).row;
  if (!copy || !copy->holds(listed.offset)) {
    cursor->second.damaged_copies.push_back(listed);
    copies_.add(id, {listed});
    return report(" is damaged");
  }
  const store::Record record = copy->record(listed.offset);
  const store::Posting actual = record.posting();
  if (!catalog_.confirm_topic(record) || actual.topic != listed.topic || actual.bytes != listed.bytes ||
      actual.expires_unix_ms != listed.expires_unix_ms || record.stored_unix_us != row.integer(6)) {
    report(" disagrees with its entry or its topic");
  }
  cursor->second.copy_bytes += actual.bytes + store::schema_two::kCopyOverheadBytes;
  copies_.add(id, {actual, record.stored_unix_us, row.integer(0)});
}

void CursorWalk::check_progress(const Found& cursor, LogWalk& log) {
  if (cursor.is_restarted) return;
  const store::Progress& progress = cursor.saved.progress;
  store::Offset reached = std::max(progress.next, progress.sent_before);
  bool has_topics = true;
  for (const store::Progress::Unsettled& entry : progress.unsettled) {
    reached = std::max(reached, entry.posting.offset + 1);
    has_topics &= entry.posting.topic < catalog_.topic_names.size();
  }
  for (const store::Progress::Lane& lane : progress.lanes)
    has_topics &= lane.topic < catalog_.topic_names.size();
  if (!has_topics) findings_.add(describe_cursor(cursor.saved), ": it refers to a topic that is missing");
  if (reached > log.end()) {
    findings_.add(describe_cursor(cursor.saved), ": it is at offset ", reached, ", beyond what can be read");
    log.expect_offsets_before(reached);
  }
  if (cursor.damaged_copies.empty() && cursor.copy_bytes != cursor.expected_copy_bytes) {
    findings_.add(describe_cursor(cursor.saved), ": it has ", cursor.copy_bytes,
                  " bytes of carried messages, and should have ", cursor.expected_copy_bytes);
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
