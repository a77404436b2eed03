#include "broker/persistence/store/message_mover.h"

#include <map>
#include <ranges>

#include "broker/persistence/store/carried_copies.h"
#include "broker/persistence/store/checksum.h"
#include "broker/persistence/store/notes.h"
#include "broker/persistence/store/schema_two.h"
#include "broker/persistence/store/segment_builder.h"
#include "common/base/text.h"

namespace pssp::store {
namespace {

SegmentId shifted(SegmentId id, SegmentId shift) {
  return id == 0 ? 0 : id + shift;
}

void shift_postings(Database& database, const Segment& segment, SegmentId shift) {
  struct Run {
    TopicRun head;
    std::vector<Posting> postings;
  };
  std::vector<Run> runs;
  PostingsTable table(database);
  table.for_each_run(segment.id, [&](const TopicRun& run) {
    run.unpack(segment, 0, SIZE_MAX, runs.emplace_back(Run{run}).postings);
  });
  table.erase(segment.id);

  const Segment renumbered{segment.id + shift, segment.first_offset};
  PostingsWriter writer(database, renumbered);
  for (const auto& [head, postings] : runs) {
    for (const Posting& posting : postings) writer.add_posting(posting);
    writer.end_topic(head.topic, head.last_sequence, shifted(head.previous_segment, shift));
  }
  writer.finish();
}

void shift_counters(Database& database, SegmentId shift) {
  std::map<uint64_t, ByteBuffer> pages;
  for (Query query = database.query("SELECT page, data FROM topic_counters"); query.next();) {
    const uint64_t page = query.integer(0);
    const std::optional<std::string_view> body = open_blob(query.bytes(1), page);
    if (!body) throw Damage(concat("page ", page, " of the sequence counters"));
    ByteBuffer& blob = pages[page];
    begin_blob(blob);
    for (ByteReader reader(*body); !reader.at_end();) {
      blob.append_be(reader.read<uint64_t>());
      blob.append_be(shifted(reader.read<uint32_t>(), shift));
    }
    finish_blob(blob, page);
  }
  for (const auto& [page, blob] : pages)
    database.run("UPDATE topic_counters SET data = ? WHERE page = ?", Blob{blob.view()}, page);
}

class MessageMover {
 public:
  MessageMover(Database& database, Disk& disk, LogKey key, FileId first_file, const Options& options)
      : database_(database), disk_(disk), key_(key), next_file_(first_file), options_(options) {}

  void run() {
    if (database_.integer("SELECT count(*) FROM log_state") != 1) throw Damage("the log's state is missing");
    read_segments();
    CarriedCopies copies = read_copies();
    const std::vector<Offset> starts = plan_carried_segments(copies);
    make_ids_free(starts.size());
    move_carried(copies, starts);
    confine_cursors(copies);
    for (const Segment& segment : segments_) move_segment(segment);
    move_tail();
  }

 private:
  void read_segments() {
    for (Query query =
             database_.query("SELECT id, first_offset, end_offset, last_stored_us FROM segments ORDER BY id");
         query.next();) {
      segments_.push_back({.id = static_cast<SegmentId>(query.integer(0)),
                           .first_offset = query.integer(1),
                           .end_offset = query.integer(2),
                           .last_stored_unix_us = query.integer(3),
                           .first_stored_unix_us = query.integer(3)});
    }
    // Only the rows within these bounds are moved, so wrong bounds would lose the others.
    for (const Segment& segment : segments_) PostingsTable(database_).all(segment);
  }

  Offset tail_offset() { return database_.integer("SELECT tail_offset FROM log_state"); }

  CarriedCopies read_copies() {
    const Offset log_begin = segments_.empty() ? tail_offset() : segments_.front().first_offset;
    CarriedCopies copies;
    for (Query query = database_.query(
             "SELECT rowid, cursor, offset, topic, bytes, expires_ms, stored_us, data FROM carried");
         query.next();) {
      const Offset offset = query.integer(2);
      if (offset == 0 || offset >= log_begin) throw Damage(concat("the carried copy of offset ", offset));
      const auto cursor = static_cast<CursorId>(query.integer(1));
      if (const RowPtr row = schema_two::parse_row(offset, query.bytes(7)).row) {
        copies.add(cursor, {row->record(offset).posting(), row->stored_unix_us(), query.integer(0)});
      } else {
        const Posting listed{offset, static_cast<TopicId>(query.integer(3)),
                             static_cast<uint32_t>(query.integer(4)), query.integer(5)};
        copies.add(cursor, {listed, query.integer(6)});
      }
    }
    copies.finish([this](TopicId topic) {
      Query name = database_.query("SELECT name FROM topics WHERE id = ?", topic);
      if (!name.next()) throw Damage(concat("topic ", topic, " is missing"));
      return name.text(0);
    });
    return copies;
  }

  // Returns the first offset of each.
  std::vector<Offset> plan_carried_segments(const CarriedCopies& copies) const {
    std::vector<Offset> starts;
    size_t count = 0;
    uint64_t bytes = 0;
    for (const auto& [offset, message] : copies.messages()) {
      if (starts.empty() || count >= options_.segment_messages || bytes >= options_.min_file_bytes) {
        starts.push_back(offset);
        count = bytes = 0;
      }
      ++count;
      bytes += message.posting.bytes;
    }
    return starts;
  }

  // Carried segments take the IDs from 1. Retention has usually freed enough of them, but a salvaged database
  // has its whole segments there.
  void make_ids_free(size_t count) {
    const uint64_t first_used =
        segments_.empty() ? database_.integer("SELECT next_segment FROM log_state") : segments_.front().id;
    if (count < first_used) return;
    const auto shift = static_cast<SegmentId>(count + 1 - first_used);
    for (Segment& segment : std::views::reverse(segments_)) {
      shift_postings(database_, segment, shift);
      segment.id += shift;
    }
    shift_counters(database_, shift);
    database_.run("DELETE FROM segments");
    database_.run(
        "UPDATE log_state SET next_segment = next_segment + ?1, next_tail = next_tail + ?1, "
        "counters_from_segment = counters_from_segment + ?1",
        shift);
  }

  void move_carried(const CarriedCopies& copies, const std::vector<Offset>& starts) {
    auto next = copies.messages().begin();
    for (SegmentId id = 1; id <= starts.size(); ++id) {
      SegmentBuilder builder({.id = id, .is_carried = true}, key_, options_);
      for (; next != copies.messages().end() && (id == starts.size() || next->first < starts[id]); ++next) {
        if (const RowPtr row = CarriedCopies::read(database_, next->second)) {
          builder.add(*row);
        } else {
          builder.add_lost(next->second.posting, next->second.stored_unix_us);
        }
      }
      builder.write_postings(database_, {});
      builder.write_file(database_, disk_, next_file_++);
      builder.write_segment(database_);
    }
  }

  void confine_cursors(CarriedCopies& copies) {
    CursorTable table(database_);
    std::vector<SavedCursor> changed;
    table.for_each([&](SavedCursor cursor) {
      if (copies.confine(cursor)) changed.push_back(std::move(cursor));
    });
    for (const SavedCursor& cursor : changed) table.write(cursor);
  }

  // A damaged row is left out. Its postings stay, so whoever is owed its messages gets a GAP.
  void move_segment(const Segment& segment) {
    SegmentBuilder builder(segment, key_, options_);
    for (Query query = database_.query(
             "SELECT first_offset, data FROM log WHERE first_offset >= ? AND first_offset < ? ORDER BY 1",
             segment.first_offset, segment.end_offset);
         query.next();) {
      if (const RowPtr row = schema_two::parse_row(query.integer(0), query.bytes(1)).row) builder.add(*row);
    }
    builder.write_file(database_, disk_, next_file_++);
    builder.write_segment(database_);
  }

  // The old tail becomes a tail of one commit, which start-up then replays and closes like any other.
  void move_tail() {
    const auto segment = static_cast<SegmentId>(database_.integer("SELECT next_tail FROM log_state"));
    RowHeader trailer_header{.segment = segment, .first_offset = tail_offset()};
    Offset& end = trailer_header.first_offset;
    ByteBuffer contents;
    std::map<std::string, uint64_t> marks;
    for (Query query =
             database_.query("SELECT first_offset, data FROM log WHERE first_offset >= ? ORDER BY 1", end);
         query.next();) {
      const schema_two::ParsedRow parsed = schema_two::parse_row(end, query.bytes(1));
      if (!parsed.row || query.integer(0) != end) throw Damage(concat("the messages from offset ", end));
      contents.append(rewrite_row(*parsed.row, segment, key_).view());
      for (const auto& [producer, publish_id] : parsed.marks)
        marks[std::string(producer.packed())] = publish_id;
      end = parsed.row->end_offset();
      trailer_header.stored_unix_us = parsed.row->stored_unix_us();
    }
    if (contents.empty()) return;

    Trailer trailer;
    for (const auto& [producer, publish_id] : marks) trailer.add(ProducerKey(producer), Mark(publish_id));
    trailer.finish(trailer_header, tail_offset(), key_);
    contents.append(trailer.bytes());
    const FileId file = next_file_++;
    write_whole_file(disk_, file, contents.view());
    database_.run("INSERT INTO tails VALUES (?, ?, 0)", segment, file);
    database_.run("UPDATE log_state SET next_tail = next_tail + 1, durable_end = ?", end);
  }

  Database& database_;
  Disk& disk_;
  LogKey key_;
  FileId next_file_;
  const Options& options_;
  std::vector<Segment> segments_;
};

}  // namespace

void move_messages(Database& database, Disk& disk, LogKey key, FileId first_file, const Options& options) {
  MessageMover(database, disk, key, first_file, options).run();
}

}  // namespace pssp::store
