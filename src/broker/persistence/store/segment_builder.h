#pragma once

#include <functional>
#include <vector>

#include "broker/persistence/store/disk.h"
#include "broker/persistence/store/layout.h"
#include "broker/persistence/store/postings.h"

// Makes whole segments of rows that come from another database, or from an older schema. All of it stands
// still for the disk, so it is not for a serving broker.
namespace pssp::store {

// The bytes of `row` as the database with this key would have written them for this segment.
ByteBuffer rewrite_row(const Row& row, SegmentId segment, LogKey key);

// Creates a file with these contents, durably. Throws StorageFull or StorageError.
void write_whole_file(Disk& disk, FileId file, std::string_view contents);

// Gathers one segment in memory.
class SegmentBuilder {
 public:
  // What a topic's run says besides its postings.
  struct RunEnd {
    uint64_t last_sequence = 0;
    SegmentId previous_segment = 0;
  };

  // The segment grows to hold what is added to it.
  SegmentBuilder(const Segment& segment, LogKey key, const Options& options)
      : segment_(segment), key_(key), options_(options) {}

  // In offset order. Returns the row as it will be stored.
  std::string_view add(const Row& row);
  // A message that is in the index but has no row, so that whoever is owed it gets a GAP.
  void add_lost(const Posting& posting, uint64_t stored_unix_us);
  // For a whole segment whose next row will not follow its last.
  void note_hole() { segment_.is_thinned = true; }

  const Segment& segment() const { return segment_; }
  bool is_full() const;

  // The rest run inside a transaction, in this order. The first two are left out if the database has the
  // postings already, or is to hold the rows itself.
  void write_postings(Database& database, const std::function<RunEnd(TopicId)>& end_run);
  void write_file(Database& database, Disk& disk, FileId file);
  void write_segment(Database& database);

 private:
  void extend(OffsetRange offsets, uint64_t stored_unix_us);

  Segment segment_;
  LogKey key_;
  const Options& options_;
  ByteBuffer rows_;
  Layout layout_;
  std::vector<Indexed> postings_;
};

}  // namespace pssp::store
