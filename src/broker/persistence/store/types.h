#pragma once

#include <cstdint>
#include <string>

#include "common/base/bytes.h"
#include "common/base/failure.h"

namespace pssp::io {
class Doorbell;
}  // namespace pssp::io

// The database, the log's files and what is in them (docs/storage.md). All of it belongs to the persistence
// thread.
namespace pssp::store {

using Offset = uint64_t;     // From 1.
using TopicId = uint32_t;    // From 0, without holes.
using SegmentId = uint32_t;  // From 1. They rise with the offsets, but not every number is used.
using FileId = uint64_t;     // Names a file in the log's folder.
using CursorId = int64_t;

// What the index knows of a message: enough to route, count and skip it without reading it.
struct Posting {
  Offset offset = 0;
  TopicId topic = 0;
  uint32_t bytes = 0;            // Of topic, headers and payload.
  uint64_t expires_unix_ms = 0;  // 0: never.

  bool has_expired(uint64_t unix_ms) const { return expires_unix_ms != 0 && expires_unix_ms <= unix_ms; }
};

// The offsets from `first` up to, but not including, `end`.
struct OffsetRange {
  Offset first = 0;
  Offset end = 0;

  bool holds(Offset offset) const { return offset >= first && offset < end; }
};

// The disk has no room. The transaction did not happen, and the store is sound. In a broker it unwinds only
// as far as the Committer, which returns it as a value.
class StorageFull : public Failure {
 public:
  using Failure::Failure;
};

// What the disk holds is unknown, so nothing more may be written or acknowledged. It is the one error that
// ends the persistence thread, and no client can cause it.
class StorageError : public Failure {
 public:
  using Failure::Failure;
};

// Stored bytes are not what was written.
class Damage : public StorageError {
 public:
  explicit Damage(const std::string& what)
      : StorageError("the database is damaged (" + what + "): run pssp-broker verify, then salvage") {}
};

class Disk;

struct Options {
  // ---- How the files are reached

  const char* vfs = nullptr;         // The SQLite VFS underneath ours; null for the system's.
  Disk* disk = nullptr;              // Stands in for the log's folder; null for the real one.
  bool uses_io_uring = false;        // Otherwise a helper thread reads the log.
  io::Doorbell* doorbell = nullptr;  // Rung when the disk has finished something.

  // ---- Sizes that tests shrink, so that little data crosses every boundary. None is part of the format.

  size_t reserve_bytes = 8 * kMiB;
  size_t growth_bytes = 64 * kMiB;  // At most, beyond what is needed.
  size_t wal_bytes = 8 * kMiB;
  size_t checkpoint_bytes = kMiB;
  size_t row_bytes = 64 * kKiB;  // Also the size of a chunk.
  size_t row_cache_bytes = 16 * kMiB;
  size_t min_file_bytes = 4 * kMiB;  // Files for new tails grow with the log, between these two.
  size_t max_file_bytes = 32 * kMiB;
  size_t large_write_bytes = 256 * kKiB;  // A commit of this size does not wait for the one before it.
  size_t segment_messages = 32'768;
  size_t counter_pages_per_close = 64;
};

}  // namespace pssp::store
