#include "broker/persistence/store/row_cache.h"

#include <algorithm>

namespace pssp::store {
namespace {

// A commit shares the disk with no more than this, or with one larger row.
constexpr size_t kMaxReadBytesInFlight = 512 * kKiB;
constexpr size_t kMaxReadsInFlight = 16;
constexpr size_t kHeldRowsCheckedPerTurn = 64;

uint64_t first_block_of(const Chunk& chunk) {
  return round_down_to_block(chunk.position);
}

size_t bytes_to_read(const Chunk& chunk) {
  return chunk.position + chunk.bytes - first_block_of(chunk);
}

}  // namespace

// A row that compaction has cut down may meet the whole one. Either has every message that is still wanted.
void RowCache::add(const RowPtr& row, Queue& queue) {
  const Offset end = row->end_offset();
  const size_t bytes = row->memory_bytes();
  if (!by_end_offset_.try_emplace(end, row).second) return;
  queue.end_offsets.push_back(end);
  queue.bytes += bytes;
}

const RowPtr* RowCache::find_cached(Offset offset) const {
  const auto cached = by_end_offset_.upper_bound(offset);
  return cached != by_end_offset_.end() && cached->second->holds(offset) ? &cached->second : nullptr;
}

RowCache::Lookup RowCache::seek(Offset offset, std::optional<CursorId> waiter) {
  if (const RowPtr* cached = find_cached(offset)) {
    last_found_ = *cached;
    return {&last_found_};
  }
  const std::optional<Log::Place> place = log_.place_of(offset);
  const auto should_have_it = [&](const Log::Place& read) {
    return read.file == place->file && read.chunk.offsets.holds(offset);
  };
  if (!place || std::any_of(just_read_.begin(), just_read_.end(), should_have_it))
    return {.is_damaged = true};
  Read& read = request(*place);
  if (waiter) read.waiters.insert(*waiter);
  return {};
}

Offset RowCache::read_ahead(Offset offset) {
  if (const RowPtr* cached = find_cached(offset)) return (*cached)->end_offset();
  const std::optional<Log::Place> place = log_.place_of(offset);
  return place ? request(*place).place.chunk.offsets.end : offset + 1;
}

RowCache::Read& RowCache::request(const Log::Place& place) {
  const auto [read, is_new] =
      reads_.try_emplace({place.file, place.chunk.offsets.first, place.chunk.bytes}, Read{place});
  if (is_new) waiting_.push_back(read->first);
  return read->second;
}

// The file may have been reused while it was being read, and then has sound rows of other offsets.
std::vector<RowPtr> RowCache::rows_of(const Log::Place& place, const Blocks& blocks) const {
  const Chunk& chunk = place.chunk;
  std::vector<RowPtr> rows =
      Row::parse_all(blocks.view().substr(chunk.position - first_block_of(chunk), chunk.bytes), key_);
  std::erase_if(rows, [&](const RowPtr& row) { return !chunk.offsets.holds(row->first_offset()); });
  return rows;
}

RowPtr RowCache::read_now(Offset offset) {
  if (const RowPtr* cached = find_cached(offset)) return *cached;
  const std::optional<Log::Place> place = log_.place_of(offset);
  if (!place) return nullptr;
  Blocks blocks(bytes_to_read(place->chunk));
  disk_.read_now(place->file, first_block_of(place->chunk), blocks);
  for (RowPtr& row : rows_of(*place, blocks)) {
    if (row->holds(offset)) return std::move(row);
  }
  return nullptr;
}

void RowCache::start_reads() {
  while (!waiting_.empty() && reads_in_flight_ < kMaxReadsInFlight &&
         bytes_in_flight_ < kMaxReadBytesInFlight) {
    const ReadKey key = waiting_.front();
    waiting_.pop_front();
    const Log::Place& place = reads_.at(key).place;
    const auto blocks = blocks_.take(bytes_to_read(place.chunk));
    ++reads_in_flight_;
    bytes_in_flight_ += blocks->size();
    disk_.read(place.file, first_block_of(place.chunk), blocks, [this, key, blocks](int error) {
      finish_read(key, *blocks, error);
      blocks_.give_back(blocks);
    });
  }
}

// A read that has not worked wakes its waiters all the same. They ask again, and so find the row's new place
// if retention or compaction has removed the file meanwhile.
void RowCache::finish_read(const ReadKey& key, const Blocks& blocks, int error) {
  const Read read = std::move(reads_.extract(key).mapped());
  --reads_in_flight_;
  bytes_in_flight_ -= blocks.size();
  woken_.insert(woken_.end(), read.waiters.begin(), read.waiters.end());
  if (error == 0) {
    bytes_read_ += blocks.size();
    for (const RowPtr& row : rows_of(read.place, blocks)) add(row, read_);
    just_read_.push_back(read.place);
    return;
  }
  const std::optional<Log::Place> now = log_.place_of(read.place.chunk.offsets.first);
  if (!is_shortage(error) && now && now->file == read.place.file) disk_.fail("read", read.place.file, error);
}

void RowCache::trim() {
  last_found_.reset();
  just_read_.clear();
  release_unused(kHeldRowsCheckedPerTurn);
  // Once reading has ended, new rows take its share back.
  const size_t for_written = has_reading_ended() ? written_.bytes : 0;
  trim(read_, max_cached_bytes_ - std::clamp(for_written, max_cached_bytes_ / 2, max_cached_bytes_));
  trim(written_, max_cached_bytes_ - read_.bytes);
}

void RowCache::evict_all() {
  for (Queue* queue : {&written_, &read_}) queue->rows_to_evict = queue->end_offsets.size();
}

void RowCache::trim(Queue& queue, size_t max_bytes) {
  for (; queue.bytes > max_bytes || queue.rows_to_evict > 0; queue.end_offsets.pop_front()) {
    if (queue.rows_to_evict > 0) --queue.rows_to_evict;
    const auto oldest = by_end_offset_.find(queue.end_offsets.front());
    queue.bytes -= oldest->second->memory_bytes();
    if (oldest->second.use_count() == 1) {
      by_end_offset_.erase(oldest);
    } else {
      held_.push_back(oldest->first);
      held_bytes_ += oldest->second->memory_bytes();
    }
  }
}

void RowCache::release_unused() {
  release_unused(held_.size());
  if (has_reading_ended()) blocks_.clear();
  bytes_read_at_release_ = bytes_read_;
}

void RowCache::release_unused(size_t limit) {
  for (size_t left = std::min(limit, held_.size()); left > 0; --left) {
    const auto held = by_end_offset_.find(held_.front());
    held_.pop_front();
    if (held->second.use_count() > 1) {
      held_.push_back(held->first);
    } else {
      held_bytes_ -= held->second->memory_bytes();
      by_end_offset_.erase(held);
      // A read in this turn may have brought the same row, and the row must not now pass for damaged.
      just_read_.clear();
    }
  }
}

}  // namespace pssp::store
