#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>

#include "broker/persistence/store/append.h"
#include "broker/persistence/store/erasure_table.h"
#include "broker/persistence/store/note_filer.h"
#include "broker/persistence/store/row_cache.h"

namespace pssp::store {

// Appends commits to the tail's file without waiting for them, and closes the tail when it is full.
//
// A commit is one durable write that starts on a block of its own. Only when it has finished does the Log
// learn of its messages, so nothing can speak of a message that a crash could still take away.
class LogWriter {
 public:
  enum class Readiness {
    ready,
    busy,  // The disk will report something, after which it is worth asking again.
    full,
  };

  // Hears the postings of a commit that is durable, or null if the disk had no room for it. Commits end in
  // the order in which they began, and after one has failed, so do all that were begun before that was
  // reported.
  using Done = std::function<void(std::optional<std::span<const Posting>>)>;

  struct Parts {
    Disk& disk;
    Committer& committer;
    LogFiles& files;
    Log& log;
    RowCache& rows;
    ProducerMarks& marks;
    NoteFiler& notes;
    ErasureTable& erasures;
  };

  LogWriter(const Parts& parts, const Options& options);

  // At start-up: replays the tails and closes them, and waits until that is durable. Throws Damage.
  void recover();

  // Whether a commit of about `bytes` can begin now. It closes the tail if that is full.
  Readiness prepare(size_t bytes);
  // These two follow a prepare() that was ready.
  Append begin_append(uint64_t unix_us, size_t expected_bytes);
  void write(Append append, Done done);
  bool is_writing() const { return !in_flight_.empty(); }
  // Both count the commits in flight: the offset of the next message, and the time of the last.
  Offset next_offset() const { return is_writing() ? in_flight_.back().append.end_offset_ : log_.end(); }
  uint64_t last_unix_us() const { return std::max(last_unix_us_, log_.last_stored_unix_us()); }
  // Null between two tails.
  const std::optional<TailFile>& tail() const { return tail_; }

  // Closes the tail as soon as no commit is in flight. Until then no other begins.
  void close_soon();
  // Goes on with that, and gives up a reused tail that has copies of removed messages.
  void keep_up();

 private:
  struct Commit {
    Append append;
    Done done;
    uint64_t position;
    uint64_t end_position;
    std::shared_ptr<Blocks> blocks;
    std::optional<int> outcome;  // Null until the disk has reported.
  };

  // Where the next commit starts in the tail's file.
  uint64_t next_position() const { return is_writing() ? in_flight_.back().end_position : durable_position_; }
  // Throws Damage unless the replay so far has found the log whole.
  void require_whole(bool is_whole) const;
  void add_to_log(const std::vector<RowPtr>& rows, uint64_t position);
  bool close_tail();
  std::shared_ptr<Blocks> gather(const Append& append, size_t bytes);
  void report_finished();
  void report_stored(Commit& commit);
  void report_failed();

  Disk& disk_;
  Committer& committer_;
  LogFiles& files_;
  Log& log_;
  RowCache& rows_;
  ProducerMarks& marks_;
  NoteFiler& notes_;
  ErasureTable& erasures_;
  const Options& options_;

  std::optional<TailFile> tail_;
  uint64_t durable_position_ = 0;  // Where the durable commits end in its file.
  bool is_closing_ = false;
  // The file may hold a commit that was reported as failed. Its offsets must not be given again until the
  // tail's closing is durable, or replaying would find both.
  bool has_failed_commit_ = false;
  std::deque<Commit> in_flight_;
  bool is_writing_zeros_ = false;  // The last commit's write covers blocks that the next will use.
  uint64_t last_unix_us_ = 0;
  BlocksPool blocks_;
};

// Whether so much of the segment's file is padding and trailers that copying its rows out is worth it.
bool is_worth_packing(const Segment& segment);

}  // namespace pssp::store
