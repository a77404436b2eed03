#include "broker/persistence/store/log_writer.h"

#include <algorithm>
#include <ranges>

#include "broker/persistence/store/tail_reader.h"
#include "common/base/text.h"

namespace pssp::store {
namespace {

// A second small write in flight gains nothing, but a second large one keeps the disk busy between turns.
constexpr size_t kMaxCommitsInFlight = 2;
constexpr size_t kMaxIdleBlocksBytes = 4 * kMiB;
// The first write to a block also costs a commit of the file system's journal, which doubles the time of a
// small one. So a small commit that meets such blocks writes zeros ahead, and those after it go fast. More
// zeros would make that one commit so slow that it sets the p99.
constexpr size_t kSmallCommitBytes = 2 * kBlockBytes;
constexpr size_t kZerosAheadBytes = 64 * kKiB;

}  // namespace

bool is_worth_packing(const Segment& segment) {
  return segment.file_bytes > segment.row_bytes + (segment.row_bytes / 3) + (2 * kBlockBytes);
}

LogWriter::LogWriter(const Parts& parts, const Options& options)
    : disk_(parts.disk),
      committer_(parts.committer),
      files_(parts.files),
      log_(parts.log),
      rows_(parts.rows),
      marks_(parts.marks),
      notes_(parts.notes),
      erasures_(parts.erasures),
      options_(options),
      blocks_(kBlockBytes, kMaxIdleBlocksBytes) {}

void LogWriter::require_whole(bool is_whole) const {
  if (!is_whole) throw Damage(concat("the messages from offset ", log_.end()));
}

// Everything is read before anything is changed, unless a tail has to make way for the next.
void LogWriter::recover() {
  const auto require_room = [](auto write) {
    // Another program may have taken the room for only a moment.
    if (write()) return;
    if (!write()) throw StorageError("the disk is full, and even the reserve has no room to recover the log");
  };
  const auto close = [&] { require_room([this] { return close_tail(); }); };

  for (const TailFile& file : files_.listed_tails()) {
    disk_.settle(file.file);
    TailReader reader(disk_, file, files_.size_of(file.file), committer_.key());
    while (const std::optional<TailReader::Commit> commit = reader.next()) {
      require_whole(commit->rows.front()->first_offset() == log_.end());
      if (tail_ && tail_->segment != file.segment) close();
      tail_ = file;
      notes_.replay(commit->trailer);
      add_to_log(commit->rows, commit->position);
      durable_position_ = reader.position();
      rows_.trim();
    }
    require_whole(reader.durable_end_beyond() <= log_.end());
  }
  require_whole(committer_.recorded_durable_end() <= log_.end());

  if (tail_) close();
  if (!files_.listed_tails().empty() || !erasures_.pending().empty()) {
    require_room([this] {
      return committer_.commit([this](Transaction& transaction) {
        files_.renew_spares(transaction);
        erasures_.confine_to(transaction, log_);
      });
    });
  }
  committer_.wait_until_durable();
  files_.remove_unnamed(log_.segments());
  // A crash may have undone the shrinking that an erasure relied on.
  for (const Segment& segment : log_.segments()) files_.shrink(segment.file, segment.file_bytes);
}

LogWriter::Readiness LogWriter::prepare(size_t bytes) {
  if (tail_) {
    const uint64_t position = next_position();
    const bool is_full = position > 0 && position + bytes > files_.size_of(tail_->file);
    if (is_full || log_.tail_messages() >= options_.segment_messages) is_closing_ = true;
  }
  if (is_closing_ && is_writing()) return Readiness::busy;
  if (is_closing_ && !close_tail()) return Readiness::full;
  if (has_failed_commit_) return Readiness::busy;

  if (!tail_) tail_ = files_.take_spare();
  if (!tail_) return files_.is_out_of_room() ? Readiness::full : Readiness::busy;
  const size_t max_in_flight =
      bytes >= options_.large_write_bytes && !is_writing_zeros_ ? kMaxCommitsInFlight : 1;
  return in_flight_.size() < max_in_flight ? Readiness::ready : Readiness::busy;
}

// Stored times never fall, even when the clock does, so that they can be searched.
Append LogWriter::begin_append(uint64_t unix_us, size_t expected_bytes) {
  last_unix_us_ = std::max(last_unix_us(), unix_us);
  return {log_, next_offset(), last_unix_us_, options_.row_bytes, expected_bytes};
}

void LogWriter::write(Append append, Done done) {
  for (const auto& row : append.rows_) row->finish(tail_->segment, committer_.key());
  append.trailer_.finish(
      {.segment = tail_->segment, .first_offset = append.end_offset_, .stored_unix_us = append.unix_us_},
      log_.end(), committer_.key());
  size_t bytes = append.trailer_.bytes().size();
  for (const auto& row : append.rows_) bytes += row->bytes().size();

  const FileId file = tail_->file;
  const uint64_t position = next_position();
  const uint64_t end_position = round_up_to_block(position + bytes);
  uint64_t write_end = end_position;
  if (bytes <= kSmallCommitBytes && end_position > files_.written_bytes(file)) {
    write_end = std::max(end_position,
                         std::min(position + kZerosAheadBytes, round_down_to_block(files_.size_of(file))));
  }
  is_writing_zeros_ = write_end > end_position;
  files_.note_written(file, write_end);

  std::shared_ptr<Blocks> blocks = gather(append, write_end - position);
  Commit& commit = in_flight_.emplace_back(std::move(append), std::move(done), position, end_position, blocks,
                                           std::nullopt);
  committer_.note_append_begun();
  disk_.write(file, position, std::move(blocks), [this, &commit, file](int error) {
    if (error != 0 && !is_shortage(error)) disk_.fail("write to", file, error);
    commit.outcome = error;
    report_finished();
  });
}

// The rows stay in memory of their own, so that a subscriber which holds one does not hold the whole commit.
std::shared_ptr<Blocks> LogWriter::gather(const Append& append, size_t bytes) {
  std::shared_ptr<Blocks> blocks = blocks_.take(bytes);
  char* at = blocks->data();
  const auto put = [&at](std::string_view piece) { at += piece.copy(at, piece.size()); };
  for (const auto& row : append.rows_) put(row->bytes());
  put(append.trailer_.bytes());
  std::fill(at, blocks->data() + blocks->size(), '\0');
  return blocks;
}

void LogWriter::report_finished() {
  while (is_writing() && in_flight_.front().outcome == 0) {
    Commit commit = std::move(in_flight_.front());
    in_flight_.pop_front();
    report_stored(commit);
  }
  const auto has_ended = [](const Commit& commit) { return commit.outcome.has_value(); };
  const auto has_failed = [](const Commit& commit) { return commit.outcome.value_or(0) != 0; };
  if (std::none_of(in_flight_.begin(), in_flight_.end(), has_failed)) return;
  is_closing_ = has_failed_commit_ = true;
  if (std::all_of(in_flight_.begin(), in_flight_.end(), has_ended)) report_failed();
}

void LogWriter::report_stored(Commit& commit) {
  const size_t messages_before = log_.tail_messages();
  add_to_log({commit.append.rows_.begin(), commit.append.rows_.end()}, commit.position);
  notes_.take(commit.append.trailer_.bytes());
  durable_position_ = commit.end_position;
  blocks_.give_back(std::move(commit.blocks));
  committer_.note_append_ended();
  commit.done(log_.tail_postings().subspan(messages_before));
}

void LogWriter::report_failed() {
  std::deque<Commit> failed = std::exchange(in_flight_, {});
  for (Commit& commit : std::views::reverse(failed)) commit.append.take_back();
  for (const Commit& commit : failed) {
    committer_.note_append_ended();
    commit.done(std::nullopt);
  }
}

void LogWriter::add_to_log(const std::vector<RowPtr>& rows, uint64_t position) {
  for (const RowPtr& row : rows) {
    log_.add_to_tail(*tail_, *row, position);
    position += row->bytes().size();
    rows_.add(row);
  }
  committer_.note_durable_end(log_.end());
}

void LogWriter::close_soon() {
  if (tail_) is_closing_ = true;
  keep_up();
}

void LogWriter::keep_up() {
  if (tail_ && files_.has_lingering_messages(*tail_)) is_closing_ = true;
  if (is_closing_ && !is_writing()) close_tail();
}

// The closing need not be durable before the next tail is written to, since replaying would repeat it.
bool LogWriter::close_tail() {
  Budget unlimited = Budget::unlimited();
  const bool is_empty = log_.tail_messages() == 0;
  const bool is_closed = notes_.file_some(unlimited) && committer_.commit([&](Transaction& transaction) {
    if (has_failed_commit_) erasures_.confine_to(transaction, log_);
    files_.unlist(*tail_);
    if (is_empty) return files_.release(transaction, tail_->file);
    log_.close_tail(transaction, durable_position_);
    marks_.write_recent();
  });
  if (!is_closed) return false;

  if (!is_empty && !is_worth_packing(log_.segments().back())) files_.shrink(tail_->file, durable_position_);
  tail_.reset();
  durable_position_ = 0;
  is_closing_ = false;
  if (has_failed_commit_) committer_.when_durable([this] { has_failed_commit_ = false; });
  return true;
}

}  // namespace pssp::store
