#pragma once

#include <functional>
#include <vector>

#include "broker/persistence/recovery/catalog.h"
#include "broker/persistence/recovery/folder_search.h"
#include "broker/persistence/store/system_disk.h"
#include "broker/persistence/store/tail_reader.h"

namespace pssp::recovery {

// Checks a log's folder against its database, and reads the sound rows in it.
//
// If the two agree, it reads just what a broker would: the segments' files, then the tails' whole commits.
// Otherwise the database cannot be trusted to say where the messages are, and every file is searched.
class FolderWalk {
 public:
  // Rows come in offset order, but one may come again. Only trailers beyond the last segment come.
  FolderWalk(Source& source, const Catalog& catalog, Findings& findings, const RowVisitor& visit);

  // The log is known to have reached at least this offset.
  store::Offset durable_end() const { return durable_end_; }
  // Whether a file is gone that may have had messages after those.
  bool may_lack_last_messages() const { return may_lack_last_messages_; }
  bool lost_commits() const { return lost_commits_; }

 private:
  void check_stamp();
  void check_files();
  void check_tails();
  std::optional<store::Layout> layout_of(const store::Segment& segment);
  void read_segment(const store::Segment& segment, const RowVisitor& visit);
  store::TailReader reader_of(const store::TailFile& tail);

  Source& source_;
  const Catalog& catalog_;
  Findings& findings_;
  store::SystemDisk disk_;
  store::Disk::Listing listing_;
  store::Offset durable_end_;
  bool is_stamp_sound_ = true;
  bool may_lack_last_messages_ = false;
  bool lost_commits_ = false;
};

}  // namespace pssp::recovery
