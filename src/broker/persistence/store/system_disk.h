#pragma once

#include <array>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "broker/persistence/store/disk.h"
#include "broker/persistence/store/disk_ring.h"
#include "broker/persistence/store/disk_worker.h"
#include "broker/persistence/store/folder_worker.h"
#include "common/base/file.h"

namespace pssp::store {

// The real folder. Reads and writes bypass the page cache where the file system allows it. Reads go through
// an io_uring or else a helper thread, which also syncs SQLite's commits. A FolderWorker makes and frees the
// files.
//
// Writes have threads of their own even where there is a ring. The kernel finishes a ring's durable write in
// a work queue on the CPU that took the disk's interrupt, and if that CPU is busy, it waits for whole time
// slices.
class SystemDisk final : public Disk {
 public:
  // It changes nothing by itself.
  SystemDisk(const std::string& sqlite_path, const Options& options);

  std::string folder() const override { return folder_; }

  std::optional<Listing> list() override;
  bool create_folder(std::string_view stamp) override;
  void settle(FileId file) override;
  bool is_blank(FileId file) override;
  void read_now(FileId file, uint64_t position, Blocks& into) override;

  void create(FileId file, uint64_t bytes, Done done) override {
    folder_worker_.create(file, bytes, std::move(done));
  }
  void write(FileId file, uint64_t position, std::shared_ptr<Blocks> from, Done done) override;
  void read(FileId file, uint64_t position, std::shared_ptr<Blocks> into, Done done) override;
  void shrink(FileId file, uint64_t bytes, std::function<void()> done) override {
    folder_worker_.shrink(file, bytes, std::move(done));
  }
  void remove(FileId file) override { folder_worker_.remove(file); }
  void when_freed(std::function<void()> done) override { folder_worker_.when_freed(std::move(done)); }
  void sync_database(std::string stamp, Done done) override;

  void poll() override { report_finished(); }
  bool has_finished_something() const override;
  void wait() override;
  bool is_idle() const override;

 private:
  bool open_folder();
  // Null, with errno set, if it cannot be opened.
  Descriptor open_file(FileId file);
  Descriptor open_file_or_fail(FileId file);
  void close_file(FileId file);
  // Reports the error from a later poll(), like any other outcome.
  void fail_later(int error, Done done);
  bool report_finished();
  // Closes the file, and keeps its descriptor's number from being taken by another thread.
  void close_into_spare(UniqueFd descriptor);

  std::string folder_;
  std::string wal_path_;
  UniqueFd folder_descriptor_;
  UniqueFd stamp_;
  UniqueFd wal_;
  // A file that is closed leaves its descriptor here, so storing goes on when clients have taken all others.
  std::vector<UniqueFd> spare_descriptors_;
  std::list<std::pair<FileId, Descriptor>> open_files_;  // The most recently used comes first.

  std::optional<io::Doorbell> own_doorbell_;
  io::Doorbell& doorbell_;
  // These come last, since their requests use the descriptors above.
  std::optional<DiskRing> ring_;
  // For two commits and a compaction at once. They are made now, while there are descriptors to be had.
  std::array<DiskWorker, 3> writers_{
      {{"pssp-write", doorbell_}, {"pssp-write", doorbell_}, {"pssp-write", doorbell_}}};
  DiskWorker helper_;
  FolderWorker folder_worker_;
};

}  // namespace pssp::store
