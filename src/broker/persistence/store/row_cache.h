#pragma once

#include <absl/container/btree_map.h>
#include <absl/container/btree_set.h>

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "broker/persistence/store/budget.h"
#include "broker/persistence/store/log.h"

namespace pssp::store {

// The log's rows: those most recently written or read are in memory, and the others are read without waiting.
// A reader that has caught up never leaves the cache, since rows that were read take at most half of it.
class RowCache {
 public:
  struct Lookup {
    // Valid until the next call. Null while it is being read, or if it is damaged.
    const RowPtr* row = nullptr;
    bool is_damaged = false;
  };

  RowCache(Log& log, Disk& disk, LogKey key, size_t cache_bytes)
      : log_(log), disk_(disk), key_(key), max_cached_bytes_(cache_bytes) {}

  // For a row that has just become durable.
  void add(const RowPtr& row) { add(row, written_); }

  // Finds the row of a retained message, or has it read. Once it is in memory, or has turned out to be
  // damaged, there is a turn in which find() says so, and take_woken() names `waiter`.
  Lookup find(Offset offset, std::optional<CursorId> waiter = std::nullopt) {
    return last_found_ && last_found_->holds(offset) ? Lookup{&last_found_} : seek(offset, waiter);
  }
  // Has the message's row read unless it is in memory. Returns the offset after its row or its chunk.
  Offset read_ahead(Offset offset);
  std::vector<CursorId> take_woken() { return std::exchange(woken_, {}); }

  // Stands still for the disk, so it is for rare requests only. Null if the row is damaged.
  RowPtr read_now(Offset offset);

  // ---- At the end of each turn

  // Evicts the oldest rows. One that a core still refers to is held on to until the core has let go.
  void trim();
  void start_reads();
  // The memory of those rows, which is on top of the cache's size.
  size_t held_bytes() const { return held_bytes_; }
  // trim() looks at only a few of them each time, and this at all. It also frees the buffers once reading has
  // ended.
  void release_unused();
  // Evicts every row that is cached now, with the next trim().
  void evict_all();
  // A total since the start.
  uint64_t bytes_read() const { return bytes_read_; }

 private:
  // Enough for a chunk of small messages, wherever in a block it starts.
  static constexpr size_t kUsualReadBytes = 72 * kKiB;

  struct Read {
    Log::Place place;
    absl::btree_set<CursorId> waiters;
  };
  // The tail's last chunk grows, so its size is part of what names a read.
  using ReadKey = std::tuple<FileId, Offset, uint32_t>;

  struct Queue {
    std::deque<Offset> end_offsets;  // In the order of eviction.
    size_t bytes = 0;
    size_t rows_to_evict = 0;
  };

  void add(const RowPtr& row, Queue& queue);
  void trim(Queue& queue, size_t max_bytes);
  const RowPtr* find_cached(Offset offset) const;
  Lookup seek(Offset offset, std::optional<CursorId> waiter);
  Read& request(const Log::Place& place);
  std::vector<RowPtr> rows_of(const Log::Place& place, const Blocks& blocks) const;
  void finish_read(const ReadKey& key, const Blocks& blocks, int error);
  void release_unused(size_t limit);
  // Nothing has been read since the last release_unused().
  bool has_reading_ended() const { return bytes_read_ == bytes_read_at_release_; }

  Log& log_;
  Disk& disk_;
  LogKey key_;
  size_t max_cached_bytes_;

  absl::btree_map<Offset, RowPtr> by_end_offset_;
  Queue written_;
  Queue read_;
  std::deque<Offset> held_;  // Evicted, but still in by_end_offset_.
  size_t held_bytes_ = 0;
  RowPtr last_found_;

  std::map<ReadKey, Read> reads_;  // Waiting or in flight.
  std::deque<ReadKey> waiting_;
  BlocksPool blocks_{kUsualReadBytes, kUsualReadBytes};
  size_t reads_in_flight_ = 0;
  size_t bytes_in_flight_ = 0;
  uint64_t bytes_read_ = 0;
  uint64_t bytes_read_at_release_ = 0;
  std::vector<Log::Place> just_read_;  // In this turn. What these chunks should have but do not is damaged.
  std::vector<CursorId> woken_;
};

}  // namespace pssp::store
