#pragma once

#include <deque>
#include <functional>
#include <memory>

#include "broker/persistence/store/disk_worker.h"
#include "common/base/file.h"

namespace pssp::store {

// An open file of the log. The requests that use it share it, so that it stays open until they have finished.
using Descriptor = std::shared_ptr<const UniqueFd>;

// Makes the files of the log's folder and frees their room, as Disk describes. It has a thread of its own,
// since freeing is slow and syncs must not wait for it. It works on one file at a time, so a queue of any
// length takes one descriptor.
class FolderWorker {
 public:
  // Descriptors belong to the persistence thread, so the owner opens and closes files.
  struct Files {
    std::function<Descriptor(FileId)> open;  // Null, with errno set, if it cannot.
    std::function<void(FileId)> close;
  };

  FolderWorker(std::string path, const UniqueFd& folder, Files files, io::Doorbell& owner)
      : path_(std::move(path)), folder_(folder), files_(std::move(files)), thread_("pssp-folder", owner) {}

  void create(FileId file, uint64_t bytes, Disk::Done done);
  void shrink(FileId file, uint64_t bytes, std::function<void()> done);
  void remove(FileId file);
  void when_freed(std::function<void()> done);

  // Returns whether any job had finished.
  bool poll() { return thread_.poll(); }
  bool has_finished_something() const { return thread_.has_finished_something(); }
  bool is_idle() const { return !is_busy_; }

 private:
  struct Creation {
    FileId file;
    uint64_t bytes;
    Disk::Done done;
    bool has_name = false;
    bool lacked_room = false;
  };
  struct Freeing {
    std::function<std::function<int()>()> prepare;  // Opens the file, and returns the thread's part.
    Disk::Done done;
  };

  void free(Freeing freeing);
  void start_next();
  void start_freeing();
  void make_name();
  void allocate();
  void end_creation(int error);

  std::string path_;
  const UniqueFd& folder_;
  Files files_;
  std::deque<Creation> creations_;
  std::deque<Freeing> freeings_;
  bool is_busy_ = false;
  int owed_freeings_ = 0;  // Before the next creation may have its turn.
  DiskWorker thread_;
};

}  // namespace pssp::store
