#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "broker/persistence/store/log_writer.h"

namespace pssp::store {

// Keeps part of the log by copying it to a new file, switching the index, and letting the old files go. It
// works in small steps, on one job at a time. A crash before the switch leaves only a file that nothing
// names.
//
// Packing is the job that keeps every message, and leaves out the padding. Carrying and thinning keep chosen
// messages.
class Compactor {
 public:
  Compactor(Disk& disk, Committer& committer, LogFiles& files, Log& log, RowCache& rows,
            const Options& options)
      : disk_(disk), committer_(committer), files_(files), log_(log), rows_(rows), options_(options) {}

  // Retention and thinning each plan over many turns with a segment as it is, so only one at a time may. They
  // take it in rotation.
  enum class Planner { none, retention, thinning };
  // If it fails while is_open_to() is true, it is worth trying again in the next turn.
  bool try_to_plan(Planner planner);
  void end_planning() { planner_ = Planner::none; }
  bool is_open_to(Planner planner) const { return planner_ == Planner::none || planner_ == planner; }
  bool is_waiting_to_plan(Planner planner) const { return waiting_planner_ == planner; }

  // While it is not idle, nobody else may remove a segment.
  bool is_idle() const { return !job_; }

  // Starts on a segment that is worth packing, if there is one. It must be idle.
  void pack_next(Now now);
  // Starts replacing `sources`, which are neighbours, with one carried segment of `survivors`, which are in
  // offset order and not empty. The last source may be the oldest whole segment. It must be idle.
  //
  // `may_switch` is asked once all is copied, and `done` hears whether the index was switched. If the disk
  // has no room, it was not.
  void carry(std::vector<SegmentId> sources, std::vector<Posting> survivors, std::function<bool()> may_switch,
             std::function<void(bool)> done);

  // Starts copying `survivors` out of one segment. It must be idle. `copied` hears whether the disk had room.
  // If so, the job waits for one of the next two.
  void thin(SegmentId id, std::vector<Posting> survivors, bool may_use_workspace,
            std::function<void(bool)> copied);
  // As Log::thin(). False if the disk is full. Either way the job has ended.
  bool switch_to_thinned(std::span<const TopicId> links);
  void abandon_thinned() { end(false); }
  // A paused job takes no step. The pause ends with the job.
  void set_paused(bool is_paused);
  // A total since the start.
  uint64_t bytes_copied() const { return bytes_copied_; }

  void step(Budget& budget);
  // Whether a step would get further without anything finishing on the disk first.
  bool has_step_ready() const { return job_ && !job_->is_waiting && !job_->is_paused; }

 private:
  enum class Kind { packing, carrying, thinning };

  struct Job {
    Kind kind;
    std::vector<SegmentId> sources;
    std::vector<Posting> survivors;  // Empty for packing.
    std::function<bool()> may_switch;
    std::function<void(bool)> done;

    Segment result;
    Layout layout;
    size_t next = 0;  // How many of the messages to keep have been copied.
    size_t count = 0;
    ByteBuffer unwritten;
    uint64_t written_bytes = 0;
    bool is_using_disk = false;
    bool is_waiting = true;
    bool is_paused = false;
    bool is_sorted = false;  // The survivors have been copied, and are now in the order of the index.
    bool is_copied = false;
    bool may_use_workspace = false;

    Offset offset_at(size_t index) const {
      return kind == Kind::packing ? result.first_offset + index : survivors[index].offset;
    }
  };

  void start(Job job, uint64_t max_bytes);
  // False if the next row is still being read.
  bool copy_next_row(Budget& budget);
  void write_blocks(size_t bytes);
  void sort_survivors();
  bool switch_index();
  void end(bool has_switched);

  Disk& disk_;
  Committer& committer_;
  LogFiles& files_;
  Log& log_;
  RowCache& rows_;
  const Options& options_;
  std::optional<Job> job_;
  SegmentId packed_through_ = 0;  // No segment up to this one is worth packing.
  Instant next_packing_;
  Planner planner_ = Planner::none;
  Planner waiting_planner_ = Planner::none;
  uint64_t bytes_copied_ = 0;
};

}  // namespace pssp::store
