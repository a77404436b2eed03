#pragma once

#include <deque>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "broker/persistence/store/committer.h"
#include "broker/persistence/store/postings.h"
#include "common/base/clock.h"

namespace pssp::store {

// A file that is the tail's, or is ready to be.
struct TailFile {
  SegmentId segment = 0;  // What it will be once it is closed. Its rows carry this number.
  FileId file = 0;
  // It is reused, and may still have copies of the messages from this offset on. 0: it is new.
  Offset stale_from = 0;
};

// Decides the life of every file in the log's folder: which are made, reused and removed, and when.
//
// A file is durable before SQLite names it, and SQLite has durably stopped naming it before it is removed or
// written anew. So whatever SQLite does not name at start-up holds nothing that is needed.
class LogFiles {
 public:
  // While it lives, the files that held messages when it was made are neither removed nor reused, so another
  // thread can read them. Only the persistence thread may destroy it.
  class Pin {
   public:
    explicit Pin(LogFiles& files);
    Pin(const Pin&) = delete;
    Pin& operator=(const Pin&) = delete;
    ~Pin();

   private:
    LogFiles& files_;
    std::vector<FileId> pinned_;
  };

  // Changes nothing. Throws a StorageError if the folder is missing, is another database's, or is newer than
  // the database.
  LogFiles(Database& database, Disk& disk, Committer& committer, const Options& options);

  // ---- Start-up

  // The files that may hold messages which are in no segment, in the order in which they were written.
  std::vector<TailFile> listed_tails();
  // Throws Damage if the file is missing.
  uint64_t size_of(FileId file) const;
  // Once the tails are replayed: lists those that were empty anew, under numbers that no row has had.
  void renew_spares(Transaction& transaction);
  // Once that is durable. The largest blank file among them stays, as the workspace.
  void remove_unnamed(const std::deque<Segment>& segments);

  // ---- Tails

  // Null if none is ready. One is then on its way, unless is_out_of_room().
  std::optional<TailFile> take_spare();
  bool is_out_of_room() const { return is_out_of_room_; }
  // Where the file's blocks stop having been written before. Writing over those is twice as fast.
  uint64_t written_bytes(FileId file) const { return files_.at(file).written_bytes; }
  void note_written(FileId file, uint64_t end_position);
  // The tail has become a segment, or else is given up together with its file.
  void unlist(const TailFile& tail);

  // ---- Erasing

  // While it is set, no file is reused, and the spares that are not fresh are given up.
  void set_erasing(bool is_erasing) { is_erasing_ = is_erasing; }
  // Whether the file has had one use since it was blank, so that it holds only what the log says.
  bool is_fresh(FileId file) const { return files_.at(file).is_fresh; }
  bool has_fresh_spare() const { return !spares_.empty() && is_fresh(spares_.front().file); }
  // The files that are neither fresh nor a segment's. While erasing, all of them are on their way out.
  std::vector<FileId> leftovers(const std::deque<Segment>& segments) const;
  bool exists(FileId file) const { return files_.contains(file); }
  // The *workspace* is an empty file with room for any segment, so that one can be thinned on a full disk.
  // The caller treats it as from create(), and another is made as soon as there is room.
  std::optional<FileId> take_workspace();

  // ---- Other files

  // Calls done(file), with null if there is no room. The caller makes SQLite name it, or discards it.
  void create(uint64_t bytes, std::function<void(std::optional<FileId>)> done);
  void discard(FileId file);
  // Gives back the blocks past `bytes`, which nothing names.
  void shrink(FileId file, uint64_t bytes);
  // The transaction stops naming the file.
  void release(Transaction& transaction, FileId file);
  // The same for a segment's file, which becomes a spare if one is wanted.
  void recycle(Transaction& transaction, const Segment& segment);
  // Lapsed messages have been taken out of this segment, and a reused file may still have copies of them.
  void note_thinned(const Segment& segment, Now now);
  // Where messages lapse early, a tail in a packed segment's file would soon have to be closed for its
  // copies.
  bool reuses_packed_files() const { return reuses_packed_files_; }

  // Keeps the workspace and a spare ready, of `wanted_bytes` as far as the options allow, and removes what
  // may go.
  void keep_up(Now now, uint64_t wanted_bytes, Offset log_begin);
  // Whether one of those two is being made.
  bool is_making_files() const { return is_making_workspace_ || spares_on_their_way_ > 0; }
  // Whether the file still has copies of messages that were removed from the log a second or two ago. It must
  // then be given up, so that they do not linger. Under load it has been written over before that.
  bool has_lingering_messages(const TailFile& tail) const {
    return tail.stale_from != 0 && tail.stale_from < removed_before_;
  }
  // The size of the files that only a Pin keeps, as of the last keep_up().
  uint64_t pinned_bytes() const { return pinned_bytes_; }

 private:
  struct File {
    uint64_t bytes = 0;
    uint64_t written_bytes = 0;
    Offset stale_from = 1;  // As TailFile's. Where nothing is known, anything may be in it.
    bool is_fresh = false;
  };

  void check_folder(const std::optional<Disk::Listing>& listing) const;
  bool make_folder();
  void create_spare(uint64_t bytes);
  void adopt_workspace();
  uint64_t thinning_growth_bytes(uint64_t segment_bytes) const;
  void keep_workspace(Now now);
  void remove_released();
  void list_spare(Transaction& transaction, FileId file, Offset stale_from);

  Database& database_;
  Disk& disk_;
  Committer& committer_;
  const Options& options_;
  bool has_folder_;
  std::map<FileId, File> files_;  // All that exist.
  FileId last_file_ = 0;

  std::deque<TailFile> spares_;
  size_t spares_on_their_way_ = 0;
  uint64_t wanted_bytes_;  // The size for a new spare.
  bool is_out_of_room_ = false;
  Instant next_attempt_;
  Offset thinned_before_ = 0;
  Instant reuse_packed_files_at_;
  bool reuses_packed_files_ = true;
  // The end of what had been removed or thinned at the last two times that this was noted, a second apart.
  Offset removed_before_ = 0;
  Offset next_removed_before_ = 0;
  Instant next_note_;

  std::optional<FileId> workspace_;
  uint64_t workspace_fits_bytes_ = 0;  // The largest segment that it has room for, or had when it was taken.
  uint64_t largest_bytes_ = 0;         // Of the segments at the start, and of the tails since.
  bool is_making_workspace_ = false;
  bool was_workspace_taken_ = false;
  Instant next_workspace_attempt_;
  bool is_erasing_ = false;

  std::multiset<FileId> shrinking_;
  std::multiset<FileId> pinned_;
  std::vector<FileId> released_;  // SQLite has durably stopped naming them.
  uint64_t pinned_bytes_ = 0;
};

}  // namespace pssp::store
