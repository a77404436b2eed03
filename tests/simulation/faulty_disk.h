#pragma once

#include <sqlite3.h>

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "broker/persistence/store/disk.h"

namespace pssp::test {

// A disk in memory that knows which writes and names have been synced, and can fail at any write or sync. It
// is both a SQLite VFS and the log's folder, whose requests it finishes late and in any order.
class FaultyDisk final : public store::Disk {
 public:
  static constexpr const char* kName = "faulty";

  enum class Fault {
    power_loss,    // This and every later operation fails, and what was not synced is in doubt.
    process_kill,  // The same, but the kernel keeps what it was given, still unsynced.
    no_space,      // This operation alone fails, as with ENOSPC.
    io_error,      // This operation alone fails, as with EIO. A sync that fails drops some of what it had.
  };

  explicit FaultyDisk(uint64_t seed);
  FaultyDisk(const FaultyDisk&) = delete;
  FaultyDisk& operator=(const FaultyDisk&) = delete;
  ~FaultyDisk() override;

  void create(const std::string& path) { files_[path]; }

  // Writes and syncs so far.
  uint64_t operations() const { return operations_; }
  void plan(Fault fault, uint64_t operation) { planned_ = {operation, fault}; }
  void cancel_plan() { planned_.reset(); }
  bool has_plan() const { return planned_.has_value(); }
  void strike(Fault fault);

  // While it is full, no file can grow.
  void set_full(bool full) { is_full_ = full; }

  // With no file open. Ends a power loss or a kill.
  void restart();

  // Whether the process has been given a reason to stop, and how much it has written or synced since.
  bool has_failed() const { return has_failed_; }
  uint64_t operations_after_failure() const { return operations_after_failure_; }

  // Whether any file has these bytes, synced or not.
  bool contains(std::string_view bytes) const;
  // While it is set, no request to the folder finishes unless the broker stands still for it.
  void set_stalled(bool is_stalled) { is_stalled_ = is_stalled; }
  // How often the broker has stood still, and how often it has asked for SQLite's commits to be synced.
  uint64_t waits() const { return waits_; }
  uint64_t database_syncs() const { return database_syncs_; }

  // ---- The log's folder (faulty_folder.cpp)

  std::string folder() const override { return "/simulated/log"; }
  std::optional<Listing> list() override;
  bool create_folder(std::string_view stamp) override;
  void settle(store::FileId file) override;
  bool is_blank(store::FileId file) override;
  void read_now(store::FileId file, uint64_t position, store::Blocks& into) override;
  void create(store::FileId file, uint64_t bytes, Done done) override;
  void write(store::FileId file, uint64_t position, std::shared_ptr<store::Blocks> from, Done done) override;
  void read(store::FileId file, uint64_t position, std::shared_ptr<store::Blocks> into, Done done) override;
  void shrink(store::FileId file, uint64_t bytes, std::function<void()> done) override;
  void remove(store::FileId file) override;
  void when_freed(std::function<void()> done) override;
  void sync_database(std::string stamp, Done done) override;
  void poll() override;
  bool has_finished_something() const override { return !requests_.empty(); }
  void wait() override;
  bool is_idle() const override { return requests_.empty(); }

 private:
  struct Write {
    size_t at;
    std::string bytes;
    uint64_t operation = 0;
  };
  struct File {
    std::string visible;
    std::string durable;
    std::vector<Write> unsynced;
  };
  struct Request {
    std::function<int()> perform;  // Returns 0 or an errno value.
    Done done;
    std::function<void()> on_crash;  // What the disk may have done of it by then. It may be empty.
  };
  struct Handle {
    sqlite3_file base;
    File* file;
  };

  static File& file_of(sqlite3_file* handle) { return *reinterpret_cast<Handle*>(handle)->file; }
  static const sqlite3_io_methods& methods();
  std::optional<Fault> begin_operation();
  int write(File& file, std::string_view bytes, size_t at);
  // Only the writes up to that operation count, for a sync that was begun then and finishes late.
  int sync(File& file, uint64_t through_operation = UINT64_MAX);
  int allocate(File& file, size_t size);
  void keep_some_of_unsynced(File& file);
  void finish_request(size_t index);
  int read_into(store::FileId file, uint64_t position, store::Blocks& into);
  void free_later(std::function<void()> work, std::function<void()> done);
  void request_freeing();
  void restart_folder();

  static inline FaultyDisk* instance = nullptr;
  sqlite3_vfs vfs_;
  std::mt19937_64 random_;
  std::map<std::string, File> files_;
  std::optional<File> stamp_;  // Null until there is a folder.
  std::map<store::FileId, File> log_files_;
  std::set<store::FileId> unsynced_names_;       // A power loss may take these files away,
  std::map<store::FileId, File> removed_files_;  // and bring these back.
  std::deque<std::pair<std::function<void()>, std::function<void()>>>
      freeings_;  // Work, and then its report.
  std::vector<Request> requests_;
  bool is_stalled_ = false;
  uint64_t waits_ = 0;
  uint64_t database_syncs_ = 0;
  std::optional<std::pair<uint64_t, Fault>> planned_;
  std::optional<Fault> down_;
  uint64_t operations_ = 0;
  uint64_t operations_after_failure_ = 0;
  bool has_failed_ = false;
  bool is_full_ = false;
};

}  // namespace pssp::test
