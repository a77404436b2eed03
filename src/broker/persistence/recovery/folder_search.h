#pragma once

#include <functional>
#include <string>
#include <vector>

#include "broker/persistence/store/disk.h"
#include "broker/persistence/store/row.h"

namespace pssp::recovery {

struct RowVisitor {
  std::function<void(const store::Row&)> row;
  std::function<void(std::string_view)> trailer;
};

// Puts the log together from the files alone, for when the database does not say where its messages are.
//
// An offset may be in several files. Packing and carrying leave true copies, of which any will do. But the
// offsets of a commit that failed or was cut short are given again, at the start of a later tail's file, and
// then the later ones count.
class FolderSearch {
 public:
  // Reads every file once.
  FolderSearch(std::string folder, const store::Disk::Listing& listing, store::LogKey key);

  bool is_empty() const { return runs_.empty(); }
  // Visits the rows in offset order, and the trailers of the commits that end after `notes_from`.
  void read(store::Offset notes_from, const RowVisitor& visit) const;

 private:
  // Rows of one file with consecutive offsets, which were written for one segment.
  struct Run {
    store::OffsetRange offsets;
    store::SegmentId segment = 0;
    store::FileId file = 0;
    uint64_t position = 0;
    uint64_t end_position = 0;
  };

  void find_runs(store::FileId file);
  void cut_what_was_given_again();

  std::string folder_;
  store::LogKey key_;
  std::vector<Run> runs_;
};

}  // namespace pssp::recovery
