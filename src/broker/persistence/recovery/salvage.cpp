#include "broker/persistence/recovery/salvage.h"

#include <algorithm>

#include "broker/persistence/recovery/cursor_walk.h"
#include "broker/persistence/recovery/log_builder.h"
#include "broker/persistence/recovery/table_copy.h"
#include "broker/persistence/store/carried_messages.h"
#include "broker/persistence/store/draft.h"
#include "broker/persistence/store/schema.h"
#include "common/base/clock.h"
#include "common/wire/topic.h"

namespace pssp::recovery {
namespace {

using store::Offset;

// Takes lost messages off what a cursor is owed, and counts them.
class WriteOff {
 public:
  WriteOff(store::SavedCursor& cursor, const std::vector<std::string>& topic_names, uint64_t unix_ms)
      : progress_(cursor.progress), filter_(cursor.key.filter), names_(topic_names), unix_ms_(unix_ms) {
    std::erase_if(progress_.lanes, [this](const auto& lane) { return lane.topic >= names_.size(); });
    for (const store::Progress::Lane& lane : progress_.lanes)
      unread_from_ = std::min(unread_from_, lane.next);
  }

  // A message whose topic is not known counts for every cursor that had not passed it.
  void add(const Loss& loss) {
    const uint64_t before = gap_.messages;
    const Offset first_unread = std::clamp(unread_from_, loss.first, loss.end);
    uint64_t unknown = loss.end - first_unread;
    for (const store::Posting& posting : loss.postings) {
      if (posting.offset < first_unread || !has_name(posting.topic)) continue;
      --unknown;
      if (is_unread(posting)) count(posting);
    }
    drop_unsettled(loss.first, loss.end);
    if (loss.is_open_ended && gap_.messages == before) unknown = std::max<uint64_t>(unknown, 1);
    if (unknown > 0) gap_.add({unknown, loss.end - 1, true});
  }

  void add_copy(const store::Posting& posting) {
    if (posting.offset >= unread_from_ && (!has_name(posting.topic) || is_unread(posting))) count(posting);
    drop_unsettled(posting.offset, posting.offset + 1);
  }

  const store::Gap& gap() const { return gap_; }

 private:
  bool has_name(store::TopicId topic) const { return topic < names_.size() && !names_[topic].empty(); }

  bool is_unread(const store::Posting& posting) const {
    if (posting.offset >= progress_.next) return wire::matches(filter_, names_[posting.topic]);
    return std::any_of(progress_.lanes.begin(), progress_.lanes.end(),
                       [&](const store::Progress::Lane& lane) {
                         return lane.topic == posting.topic && posting.offset >= lane.next;
                       });
  }

  void count(const store::Posting& posting) {
    if (!posting.has_expired(unix_ms_)) gap_.add({1, posting.offset, true});
  }

  void drop_unsettled(Offset first, Offset end) {
    std::erase_if(progress_.unsettled, [&](const store::Progress::Unsettled& entry) {
      const bool is_lost = entry.posting.offset >= first && entry.posting.offset < end;
      if (is_lost) count(entry.posting);
      return is_lost;
    });
  }

  store::Progress& progress_;
  std::string_view filter_;
  const std::vector<std::string>& names_;
  uint64_t unix_ms_;
  Offset unread_from_ = progress_.next;
  store::Gap gap_;
};

class Salvage {
 public:
  Salvage(Source& source, store::Database& output, Salvaged& result, uint64_t unix_ms)
      : source_(source), output_(output), result_(result), unix_ms_(unix_ms) {}

  void rebuild_log_and_cursors() {
    LogBuilder builder(output_);
    LogWalk log(source_, result_.damage, [&](const store::Row& row) { builder.add(row); });
    builder.seal();

    store::Transaction transaction(output_);
    const CursorWalk walk(source_, log, result_.damage,
                          [&](store::CursorId id, const store::Record& record) { carried_.add(id, record); });
    for (const Loss& loss : log.losses()) {
      result_.lost.add(describe_offsets(loss.first, loss.end),
                       loss.is_open_ended ? " and any later ones" : "");
    }
    for (const auto& [id, found] : walk.cursors()) keep(found, log);
    if (walk.lacks_cursors()) replace_missing_cursors(log);
    transaction.commit();

    builder.finish(log.topic_names(), log.end());
    result_.messages = log.messages();
  }

 private:
  void keep(const CursorWalk::Found& found, const LogWalk& log) {
    store::SavedCursor cursor = found.saved;
    const int64_t owner = cursor.key.principal;
    if (owner != 0 && output_.integer("SELECT 1 FROM principals WHERE id = ?", owner) == 0) {
      carried_.erase_before(cursor.id, INT64_MAX);
      return result_.lost.add(describe_cursor(cursor), ", with its principal");
    }
    if (found.is_restarted) {
      // A device never sees what was stored before it was created.
      cursor.progress.next = std::max<Offset>(
          1, output_.integer("SELECT first_offset FROM principals WHERE id = ? AND kind = 'device'", owner));
      result_.lost.add("the progress of ", describe_cursor(cursor),
                       ", which starts again at the earliest retained message");
    }

    WriteOff write_off(cursor, log.topic_names(), unix_ms_);
    for (const Loss& loss : log.losses()) write_off.add(loss);
    for (const store::Posting& copy : found.damaged_copies) write_off.add_copy(copy);
    store::Gap gap = write_off.gap();
    const bool lacks_copies =
        found.damaged_copies.empty() && found.carried_bytes < cursor.progress.carried_bytes;
    if (lacks_copies) gap.add({1, cursor.progress.next, true});
    if (gap.messages > 0) result_.lost.add(describe_cursor(cursor), " gets a GAP of ", gap.messages);
    cursor.progress.gap.add(gap);
    cursor.progress.carried_bytes = found.carried_bytes;
    cursors_.write(cursor);
  }

  // Each grant without a cursor gets one. A broadcast one waits for the first worker ID that subscribes.
  void replace_missing_cursors(const LogWalk& log) {
    std::vector<store::CursorKey> keys;
    for (store::Query query =
             output_.query("SELECT 0, filter, share_group FROM grants WHERE share_group != '' "
                           "UNION SELECT principal, filter, '' FROM grants WHERE share_group = '' "
                           "EXCEPT SELECT principal, filter, iif(principal = 0, name, '') FROM cursors");
         query.next();) {
      keys.push_back({static_cast<int64_t>(query.integer(0)), query.text(1), query.text(2)});
    }
    for (store::CursorKey& key : keys) {
      keep({.saved = {cursors_.last_id() + 1, std::move(key)}, .is_restarted = true}, log);
    }
  }

  Source& source_;
  store::Database& output_;
  Salvaged& result_;
  uint64_t unix_ms_;
  store::CursorTable cursors_{output_};
  store::CarriedMessages carried_{output_};
};

}  // namespace

Salvaged salvage(Source& source, const std::string& output_path, const std::string& actor) {
  Salvaged result;
  store::Draft draft(output_path);
  {
    store::Database output(draft.path(), {});
    output.start_writing();
    store::migrate(output, source.version());
    copy_plain_tables(source, output, result.lost);
    if (source.has_log()) Salvage(source, output, result, unix_milliseconds()).rebuild_log_and_cursors();
  }
  result.leap = leap_and_close(draft.path(), 0,
                               {0, unix_milliseconds(), actor, "salvage", source.database().path(), "ok",
                                concat(result.lost.count(), " losses; ")});
  draft.publish();
  return result;
}

}  // namespace pssp::recovery
