#pragma once

#include <sqlite3.h>

#include <cstdint>
#include <map>
#include <optional>
#include <random>
#include <string>
#include <vector>

namespace pssp::test {

// A SQLite VFS in memory that knows which writes have been synced, and can fail at any write or sync.
class FaultyDisk {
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
  ~FaultyDisk();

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

 private:
  struct Write {
    size_t at;
    std::string bytes;
  };
  struct File {
    std::string visible;
    std::string durable;
    std::vector<Write> unsynced;
  };
  struct Handle {
    sqlite3_file base;
    File* file;
  };

  static File& file_of(sqlite3_file* handle) { return *reinterpret_cast<Handle*>(handle)->file; }
  static const sqlite3_io_methods& methods();
  std::optional<Fault> begin_operation();
  int write(File& file, std::string_view bytes, size_t at);
  int sync(File& file);
  int allocate(File& file, size_t size);
  void keep_some_of_unsynced(File& file);

  static inline FaultyDisk* instance = nullptr;
  sqlite3_vfs vfs_;
  std::mt19937_64 random_;
  std::map<std::string, File> files_;
  std::optional<std::pair<uint64_t, Fault>> planned_;
  std::optional<Fault> down_;
  uint64_t operations_ = 0;
  uint64_t operations_after_failure_ = 0;
  bool has_failed_ = false;
  bool is_full_ = false;
};

}  // namespace pssp::test
