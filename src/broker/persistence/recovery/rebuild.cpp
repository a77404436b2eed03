#include "broker/persistence/recovery/rebuild.h"

#include <algorithm>

#include "broker/persistence/recovery/cursor_walk.h"
#include "broker/persistence/recovery/log_builder.h"
#include "broker/persistence/recovery/table_copy.h"
#include "broker/persistence/recovery/write_off.h"
#include "broker/persistence/store/audit_trail.h"
#include "broker/persistence/store/checksum.h"
#include "broker/persistence/store/note_filer.h"
#include "broker/persistence/store/system_disk.h"
#include "common/base/clock.h"

namespace pssp::recovery {
namespace {

class Rebuild {
 public:
  Rebuild(Source& source, const RebuildOrder& order, Rebuilt& result)
      : source_(source), order_(order), result_(result), output_(order.path, {}), disk_(order.path, {}) {}

  void run() {
    output_.start_writing();
    store::migrate(output_, source_.version());
    output_.start_overwriting();
    copy_plain_tables(source_, output_, result_.lost);
    store::migrate(output_);
    result_.repeated_erasures = repeat_erasures(output_, order_.erasures, erasures_, result_.lost);

    LogBuilder builder(output_, order_.uses_folder ? &disk_ : nullptr);
    const store::Offset end = source_.has_log() ? rebuild_log_and_cursors(builder) : 1;
    store::AuditTrail audit(output_);
    const std::vector<store::AuditEntry> newest = audit.newest_before(INT64_MAX, 1);
    result_.leap = plan_leap(std::max(end, order_.leap_past), newest.empty() ? 0 : newest.front().unix_ms,
                             unix_milliseconds());
    builder.finish(catalog_, result_.leap.offset);
    const std::string losses = result_.lost.count() == 0 ? "" : concat(result_.lost.count(), " losses; ");
    audit.add({0, unix_milliseconds(), order_.actor, order_.action, source_.path(), "ok",
               concat(losses, "offsets and sequences go on from ", result_.leap.offset)});
    if (!output_.finish()) throw Failure(concat("the disk that holds ", printable(order_.path), " is full"));
  }

 private:
  void add(LogBuilder& builder, const store::Row& row, bool is_carried) {
    const std::optional<store::Row> blanked = erasures_.blank(row);
    builder.add(blanked ? *blanked : row, is_carried);
  }

  // Returns where the log ends.
  store::Offset rebuild_log_and_cursors(LogBuilder& builder) {
    catalog_ = Catalog(source_, result_.damage);
    CursorWalk walk(source_, catalog_, result_.damage);
    store::Offset copies_end = 0;
    for (const auto& [offset, copy] : walk.copies().messages()) {
      const store::RowPtr row = store::CarriedCopies::read(source_.database(), copy);
      if (!row) continue;
      add(builder, *row, true);
      copies_end = row->end_offset();
      ++result_.messages;
    }
    LogWalk log(source_, catalog_, result_.damage, [&](const store::Row& row, bool is_carried) {
      if (row.first_offset() >= copies_end) add(builder, row, is_carried);
    });
    builder.close_segment();
    walk.check_against(log);
    result_.messages += log.messages();

    if (log.has_lost_commits()) {
      result_.lost.add(
          "the last changes to principals, grants, cursors and push leases: check and repeat them");
    }
    for (const Loss& loss : log.losses()) {
      result_.lost.add(describe_offsets(loss.first, loss.end),
                       loss.is_open_ended ? " and any later ones" : "");
    }
    store::Transaction transaction(output_);
    for (const auto& [id, found] : walk.cursors()) keep(found, log, walk.copies());
    if (walk.lacks_cursors()) replace_missing_cursors(log, walk.copies());
    file_marks(log.notes());
    for (const auto& note : log.notes().others)
      std::visit([this](const auto& each) { store::file_note(output_, each); }, note);
    transaction.commit();
    return log.end();
  }

  void keep(const CursorWalk::Found& found, const LogWalk& log, store::CarriedCopies& copies) {
    store::SavedCursor cursor = found.saved;
    const int64_t owner = cursor.key.principal;
    if (owner != 0 && output_.integer("SELECT 1 FROM principals WHERE id = ?", owner) == 0)
      return result_.lost.add(describe_cursor(cursor), ", with its principal");
    if (found.is_restarted) {
      // A device never sees what was stored before it was created.
      cursor.progress.next = std::max<store::Offset>(
          1, output_.integer("SELECT first_offset FROM principals WHERE id = ? AND kind = 'device'", owner));
      result_.lost.add("the progress of ", describe_cursor(cursor),
                       ", which starts again at the earliest retained message");
    }

    WriteOff write_off(cursor, catalog_.topic_names, unix_ms_);
    for (const Loss& loss : log.losses()) write_off.add(loss);
    for (const store::Posting& copy : found.damaged_copies) {
      // Another cursor's copy of the same message does as well.
      if (!copies.messages().at(copy.offset).sound_copy) write_off.add_copy(copy);
    }
    store::Gap gap = write_off.gap();
    const bool lacks_copies = found.damaged_copies.empty() && found.copy_bytes < found.expected_copy_bytes;
    if (lacks_copies) gap.add({1, cursor.progress.next, true});
    if (gap.messages > 0) result_.lost.add(describe_cursor(cursor), " gets a GAP of ", gap.messages);
    cursor.progress.gap.add(gap);
    copies.confine(cursor);
    cursors_.write(cursor);
  }

  // Each grant without a cursor gets one. A broadcast one waits for the first worker ID that subscribes.
  void replace_missing_cursors(const LogWalk& log, store::CarriedCopies& copies) {
    std::vector<store::CursorKey> keys;
    for (store::Query query =
             output_.query("SELECT 0, filter, share_group FROM grants WHERE share_group != '' "
                           "UNION SELECT principal, filter, '' FROM grants WHERE share_group = '' "
                           "EXCEPT SELECT principal, filter, iif(principal = 0, name, '') FROM cursors");
         query.next();) {
      keys.push_back({static_cast<int64_t>(query.integer(0)), query.text(1), query.text(2)});
    }
    for (store::CursorKey& key : keys)
      keep({.saved = {cursors_.last_id() + 1, std::move(key)}, .is_restarted = true}, log, copies);
  }

  // A mark that is lost or too low lets a resend be stored again, which is the safe way to be wrong.
  void file_marks(const UnfiledNotes& notes) {
    bool are_recent_marks_sound = true;
    const auto copy_recent = [&](const Statement& row) {
      are_recent_marks_sound = row.integer(0) == 1 && store::open_blob(row.bytes(1), 1);
      if (are_recent_marks_sound)
        output_.run("INSERT OR REPLACE INTO recent_marks VALUES (1, ?)", store::Blob{row.bytes(1)});
    };
    if (!source_.is_schema_two() &&
        !(source_.read("SELECT id, data FROM recent_marks", copy_recent) && are_recent_marks_sound)) {
      result_.lost.add("the marks of recent producers, whose resends may be stored again");
    }

    store::Committer committer(output_, disk_);
    store::ProducerMarks marks(output_, committer);
    for (const auto& [producer, noted] : notes.marks) {
      if (noted.mark.publish_id() >= marks.find(store::ProducerKey(producer)).publish_id())
        marks.note({producer, noted.mark}, noted.used_unix_ms);
    }
    marks.write_recent();
  }

  Source& source_;
  const RebuildOrder& order_;
  Rebuilt& result_;
  store::Database output_;
  store::SystemDisk disk_;
  store::CursorTable cursors_{output_};
  Catalog catalog_;
  store::ErasureSet erasures_;
  uint64_t unix_ms_ = unix_milliseconds();
};

}  // namespace

Rebuilt rebuild(Source& source, const RebuildOrder& order) {
  Rebuilt result;
  Rebuild(source, order, result).run();
  return result;
}

}  // namespace pssp::recovery
