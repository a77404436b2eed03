#pragma once

#include <optional>
#include <string>

#include "broker/persistence/store/disk.h"
#include "broker/persistence/store/row.h"
#include "common/base/file.h"

namespace pssp::recovery {

// Finds every sound row in a stretch of one of the log's files, trailers included, whatever lies between
// them. It only reads, past the page cache, and so may run on any thread beside a broker.
class RowScan {
 public:
  struct Found {
    store::RowHeader header;
    uint64_t position = 0;
    std::string_view bytes;  // Valid until the next call of next().
  };

  // Throws a Failure if the file cannot be opened. `end` may lie beyond the file's.
  RowScan(const std::string& folder, store::FileId file, store::LogKey key, uint64_t begin, uint64_t end);

  // A block that the disk cannot read counts as having no row.
  std::optional<Found> next();

 private:
  // At least `bytes` from the present position on, which the stretch has.
  std::string_view view(size_t bytes);
  bool read(uint64_t position, char* into, size_t bytes) const;

  UniqueFd file_;
  store::LogKey key_;
  uint64_t position_;
  uint64_t end_;
  store::Blocks window_{0};
  uint64_t window_position_ = 0;
};

}  // namespace pssp::recovery
