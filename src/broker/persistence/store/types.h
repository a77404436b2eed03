#pragma once

#include <cstdint>
#include <string>

#include "common/base/bytes.h"
#include "common/base/failure.h"

// The database and what is in it (docs/storage.md). All of it belongs to the persistence thread.
namespace pssp::store {

using Offset = uint64_t;     // From 1.
using TopicId = uint32_t;    // From 0, without holes.
using SegmentId = uint32_t;  // From 1.
using CursorId = int64_t;

// What the index knows of a message: enough to route, count and skip it without reading it.
struct Posting {
  Offset offset = 0;
  TopicId topic = 0;
  uint32_t bytes = 0;            // Of topic, headers and payload.
  uint64_t expires_unix_ms = 0;  // 0: never.

  bool has_expired(uint64_t unix_ms) const { return expires_unix_ms != 0 && expires_unix_ms <= unix_ms; }
};

// The disk has no room. The transaction did not happen, and the store is sound.
class StorageFull : public Failure {
 public:
  using Failure::Failure;
};

// What the disk holds is unknown, so nothing more may be written or acknowledged.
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

// Sizes that tests shrink, so that little data crosses every boundary. None of them is part of the format.
struct Options {
  const char* vfs = nullptr;  // The SQLite VFS underneath ours; null for the system's.
  size_t reserve_bytes = 8 * kMiB;
  size_t growth_bytes = 64 * kMiB;  // At most, beyond what is needed.
  size_t wal_bytes = 8 * kMiB;
  size_t checkpoint_bytes = 4 * kMiB;
  size_t row_bytes = 64 * kKiB;
  size_t row_cache_bytes = 16 * kMiB;
  size_t segment_bytes = 4 * kMiB;
  size_t segment_messages = 32'768;
  size_t counter_pages_per_seal = 64;
};

}  // namespace pssp::store
