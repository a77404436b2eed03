#pragma once

#include <optional>
#include <vector>

#include "broker/persistence/store/row.h"

namespace pssp::store {

// A stretch of a file that holds whole rows, and perhaps trailers and padding between them. It is the unit of
// reading, so its size is what a reader pays to fetch one message.
struct Chunk {
  OffsetRange offsets;
  uint64_t position = 0;
  uint32_t bytes = 0;
};

// When a stretch of the log was stored.
struct StoredTime {
  OffsetRange offsets;
  uint64_t unix_us = 0;
};

// Where the rows of one segment lie in its file, and when they were stored.
class Layout {
 public:
  // Rows are added in offset order. One joins the last chunk if that stays within `chunk_bytes`.
  void add(const Row& row, uint64_t position, size_t chunk_bytes);

  const std::vector<Chunk>& chunks() const { return chunks_; }
  // Null if no row can have this offset.
  const Chunk* chunk_of(Offset offset) const;
  // `offsets` are the ones that this layout speaks for.
  StoredTime stored_time(Offset offset, OffsetRange offsets) const;
  // The first offset that was stored at or after this time.
  std::optional<Offset> find_time(uint64_t unix_us) const;

  ByteBuffer pack(SegmentId segment) const;
  // Null if the blob is damaged.
  static std::optional<Layout> parse(SegmentId segment, std::string_view blob);

 private:
  struct Moment {
    Offset first_offset = 0;
    uint64_t unix_us = 0;
  };

  // A moment, and where the one after it starts in moments_.
  struct Landmark {
    Moment moment;
    size_t next_at = 0;
  };

  static constexpr size_t kMomentsPerLandmark = 32;

  void note_moment(const Moment& moment, size_t next_at);
  // The last moment that is `early`, and the one after it. Moments stay packed, so the search goes from a
  // landmark.
  template <typename Predicate>
  std::pair<Moment, std::optional<Moment>> split_moments(Predicate is_early) const;

  std::vector<Chunk> chunks_;
  ByteBuffer moments_;
  size_t moment_count_ = 0;
  Moment last_moment_;
  std::vector<Landmark> landmarks_;
};

}  // namespace pssp::store
