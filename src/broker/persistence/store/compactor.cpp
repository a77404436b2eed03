#include "broker/persistence/store/compactor.h"

#include <algorithm>

namespace pssp::store {
namespace {

// A commit shares the disk with at most one write of about this size.
constexpr size_t kCompactionWriteBytes = 256 * kKiB;
constexpr size_t kChunksReadAhead = 4;
constexpr auto kPackingRetry = std::chrono::seconds(1);

// Enough even if each message is left in a row of its own.
uint64_t most_bytes_for(std::span<const Posting> survivors) {
  uint64_t bytes = 0;
  for (const Posting& posting : survivors)
    bytes += RowHeader::kBytes + Row::kRecordOverheadBytes + posting.bytes;
  return bytes;
}

}  // namespace

bool Compactor::try_to_plan(Planner planner) {
  if (planner_ != Planner::none) {
    waiting_planner_ = planner;
    return false;
  }
  // The other is given one turn to take its chance, since it may no longer want it.
  if (waiting_planner_ == Planner::none || waiting_planner_ == planner) planner_ = planner;
  waiting_planner_ = Planner::none;
  return planner_ == planner;
}

void Compactor::pack_next(Now now) {
  if (now.steady < next_packing_ || planner_ == Planner::thinning) return;
  const std::deque<Segment>& segments = log_.segments();
  auto segment = std::partition_point(segments.begin(), segments.end(),
                                      [this](const Segment& each) { return each.id <= packed_through_; });
  for (; segment != segments.end() && (segment->is_carried || !is_worth_packing(*segment)); ++segment)
    packed_through_ = segment->id;
  if (segment == segments.end()) return;

  const auto done = [this, retry = now.steady + kPackingRetry](bool has_switched) {
    if (!has_switched) next_packing_ = retry;
  };
  start({.kind = Kind::packing,
         .sources = {segment->id},
         .may_switch = [] { return true; },
         .done = done,
         .result = *segment,
         .count = segment->end_offset - segment->first_offset},
        segment->row_bytes);
}

void Compactor::carry(std::vector<SegmentId> sources, std::vector<Posting> survivors,
                      std::function<bool()> may_switch, std::function<void(bool)> done) {
  const uint64_t max_bytes = most_bytes_for(survivors);
  const Segment result{.id = sources.front(),
                       .first_offset = survivors.front().offset,
                       .end_offset = survivors.back().offset + 1,
                       .last_stored_unix_us = log_.stored_unix_us(survivors.back().offset),
                       .first_stored_unix_us = log_.stored_unix_us(survivors.front().offset)};
  const size_t count = survivors.size();
  start({.kind = Kind::carrying,
         .sources = std::move(sources),
         .survivors = std::move(survivors),
         .may_switch = std::move(may_switch),
         .done = std::move(done),
         .result = result,
         .count = count},
        max_bytes);
}

void Compactor::thin(SegmentId id, std::vector<Posting> survivors, bool may_use_workspace,
                     std::function<void(bool)> copied) {
  const Segment& segment = *log_.find_segment(id);
  const size_t count = survivors.size();
  const uint64_t splits = std::min<uint64_t>(count, segment.end_offset - segment.first_offset - count);
  const uint64_t max_bytes =
      std::min(most_bytes_for(survivors), segment.row_bytes + splits * RowHeader::kBytes);
  start({.kind = Kind::thinning,
         .sources = {id},
         .survivors = std::move(survivors),
         .done = std::move(copied),
         .result = segment,
         .count = count,
         .may_use_workspace = may_use_workspace},
        std::max<uint64_t>(max_bytes, 1));
}

// The old file is never reused, so that what was left out does not linger in it.
bool Compactor::switch_to_thinned(std::span<const TopicId> links) {
  Job& job = *job_;
  Segment& result = job.result;
  result.file_bytes = result.row_bytes = job.written_bytes;
  const bool has_switched = committer_.commit([&](Transaction& transaction) {
    files_.release(transaction, log_.find_segment(result.id)->file);
    log_.thin(transaction, result, job.survivors, links, job.layout);
  });
  end(has_switched);
  return has_switched;
}

void Compactor::set_paused(bool is_paused) {
  if (job_ && job_->kind == Kind::thinning) job_->is_paused = is_paused;
}

void Compactor::start(Job job, uint64_t max_bytes) {
  PSSP_CHECK(is_idle());
  job_ = std::move(job);
  job_->result.file = 0;
  job_->is_using_disk = true;
  files_.create(max_bytes, [this](std::optional<FileId> file) {
    if (!file && job_->may_use_workspace) file = files_.take_workspace();
    if (!file) return end(false);
    job_->result.file = *file;
    job_->is_using_disk = job_->is_waiting = false;
  });
}

void Compactor::step(Budget& budget) {
  if (!job_ || job_->is_using_disk || job_->is_paused || job_->is_copied) return;
  Job& job = *job_;
  do {
    if (job.unwritten.size() >= kCompactionWriteBytes)
      return write_blocks(round_down_to_block(job.unwritten.size()));
    if (job.next == job.count && !job.unwritten.empty()) return write_blocks(job.unwritten.size());
    if (job.next == job.count && job.kind == Kind::thinning) {
      job.is_copied = job.is_waiting = true;
      return job.done(true);
    }
    if (job.next == job.count && job.kind == Kind::carrying && !job.is_sorted) return sort_survivors();
    if (job.next == job.count) {
      budget.spend(cost::kTransaction + job.survivors.size());
      return end(job.may_switch() && switch_index());
    }
    job.is_waiting = !copy_next_row(budget);
  } while (!job.is_waiting && !budget.is_spent());
}

// A damaged row is left out, but its messages stay in the index, so that whoever is owed them gets a GAP.
bool Compactor::copy_next_row(Budget& budget) {
  Job& job = *job_;
  const Offset first = job.offset_at(job.next);
  const RowCache::Lookup found = rows_.find(first);
  budget.spend(cost::kCursorVisit);
  if (found.is_damaged) {
    ++job.next;
    return true;
  }
  if (found.row == nullptr) {
    Offset unread = first;
    for (size_t index = job.next, chunks = 0; index < job.count && chunks < kChunksReadAhead; ++index) {
      if (job.offset_at(index) < unread) continue;
      unread = rows_.read_ahead(job.offset_at(index));
      ++chunks;
    }
    return false;
  }

  const Row& source = **found.row;
  Offset end = first;
  for (; job.next < job.count && job.offset_at(job.next) == end && source.holds(end); ++job.next) ++end;
  std::optional<Row> part;
  if (first != source.first_offset() || end != source.end_offset()) {
    part.emplace(first, source.stored_unix_us(), 0);
    for (Offset offset = first; offset < end; ++offset) part->add(source.record(offset));
    part->finish(job.result.id, committer_.key());
  }
  const Row& row = part ? *part : source;
  job.layout.add(row, job.written_bytes + job.unwritten.size(), options_.row_bytes);
  job.unwritten.append(row.bytes());
  budget.spend(0, row.bytes().size());
  return true;
}

void Compactor::write_blocks(size_t bytes) {
  Job& job = *job_;
  const auto blocks = std::make_shared<Blocks>(bytes);
  job.unwritten.view().copy(blocks->data(), bytes);
  std::fill(blocks->data() + bytes, blocks->data() + blocks->size(), '\0');
  job.unwritten.consume(bytes);
  job.is_using_disk = job.is_waiting = true;
  disk_.write(job.result.file, job.written_bytes, blocks, [this](int error) {
    if (error != 0 && !is_shortage(error)) disk_.fail("write to", job_->result.file, error);
    if (error != 0) return end(false);
    job_->is_using_disk = job_->is_waiting = false;
  });
  job.written_bytes += bytes;
  bytes_copied_ += bytes;
}

// This takes about as long as the switch, so each has a turn of its own, and a commit can pass between them.
void Compactor::sort_survivors() {
  std::ranges::sort(job_->survivors, {},
                    [](const Posting& each) { return std::pair(each.topic, each.offset); });
  job_->is_sorted = true;
  job_->is_waiting = false;
}

bool Compactor::switch_index() {
  Job& job = *job_;
  Segment& result = job.result;
  result.file_bytes = result.row_bytes = job.written_bytes;
  return committer_.commit([&](Transaction& transaction) {
    if (job.kind == Kind::packing) {
      const Segment& source = *log_.find_segment(result.id);
      files_.reuses_packed_files() ? files_.recycle(transaction, source)
                                   : files_.release(transaction, source.file);
      return log_.move_to_file(transaction, result.id, result.file, result.file_bytes, job.layout);
    }
    for (const SegmentId source : job.sources) {
      files_.release(transaction, log_.find_segment(source)->file);
      log_.remove(transaction, source);
    }
    log_.add_carried(transaction, result, job.survivors, job.layout);
  });
}

void Compactor::end(bool has_switched) {
  const Job job = std::move(*job_);
  job_.reset();
  if (has_switched) {
    files_.shrink(job.result.file, job.result.file_bytes);
  } else if (job.result.file != 0) {
    files_.discard(job.result.file);
  }
  if (!job.is_copied) job.done(has_switched);
}

}  // namespace pssp::store
