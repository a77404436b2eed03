#pragma once

#include <optional>
#include <string>
#include <vector>

#include "broker/persistence/store/log_files.h"
#include "broker/persistence/store/notes.h"

namespace pssp::store {

// Reads the commits of a tail's file at start-up, and tells their end from damage. It changes nothing.
class TailReader {
 public:
  struct Commit {
    uint64_t position = 0;  // Of the first row. The others follow it directly.
    std::vector<RowPtr> rows;
    std::string trailer;
  };

  TailReader(Disk& disk, const TailFile& tail, uint64_t file_bytes, LogKey key)
      : disk_(disk), tail_(tail), file_bytes_(file_bytes), key_(key) {}

  // Null at the first commit that is not whole.
  std::optional<Commit> next();
  // Where that commit starts.
  uint64_t position() const { return position_; }

  // Once next() has returned null: the offset before which later commits in this file say that the log was
  // durable, or 0. If the commits that were read end before it, the one that is not whole is damaged.
  // Otherwise a crash cut it short, and nobody was told of it.
  Offset durable_end_beyond();

 private:
  // At least `bytes` from `position` on, or all that the file has. Valid until the next call.
  std::string_view view(uint64_t position, size_t bytes);
  std::optional<RowHeader> own_header_at(uint64_t position);
  void check_not_newer();
  // Empty unless it is sound.
  std::string_view row_at(uint64_t position, const RowHeader& header);

  Disk& disk_;
  TailFile tail_;
  uint64_t file_bytes_;
  LogKey key_;
  uint64_t position_ = 0;
  Blocks window_{0};
  uint64_t window_position_ = 0;
};

}  // namespace pssp::store
