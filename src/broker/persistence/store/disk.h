#pragma once

#include <cerrno>
#include <cstdlib>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "broker/persistence/store/types.h"

namespace pssp::store {

// The unit of direct I/O. A write covers whole blocks, and never one that holds acknowledged bytes.
inline constexpr size_t kBlockBytes = 4096;

constexpr uint64_t round_down_to_block(uint64_t bytes) {
  return bytes / kBlockBytes * kBlockBytes;
}
constexpr uint64_t round_up_to_block(uint64_t bytes) {
  return round_down_to_block(bytes + kBlockBytes - 1);
}

// Uninitialised memory that is fit for direct I/O.
class Blocks {
 public:
  // Rounds `bytes` up to whole blocks.
  explicit Blocks(size_t bytes) { resize(bytes); }

  // The same, keeping the memory if it is large enough. The contents may be lost.
  void resize(size_t bytes) {
    size_ = round_up_to_block(bytes);
    if (size_ <= capacity_) return;
    memory_.reset(static_cast<char*>(::operator new(size_, std::align_val_t{kBlockBytes})));
    capacity_ = size_;
  }

  char* data() { return memory_.get(); }
  size_t size() const { return size_; }
  size_t capacity() const { return capacity_; }
  std::string_view view() const { return {memory_.get(), size_}; }

 private:
  struct Free {
    void operator()(char* memory) const { ::operator delete(memory, std::align_val_t{kBlockBytes}); }
  };

  std::unique_ptr<char, Free> memory_;
  size_t size_ = 0;
  size_t capacity_ = 0;
};

// Keeps Blocks for the next request. Aligned buffers that came and went between the cached rows would leave
// the heap full of holes.
class BlocksPool {
 public:
  // Each has room for `least_bytes`. One that is larger than `most_bytes` is not kept.
  BlocksPool(size_t least_bytes, size_t most_bytes) : least_bytes_(least_bytes), most_bytes_(most_bytes) {}

  std::shared_ptr<Blocks> take(size_t bytes);
  void give_back(std::shared_ptr<Blocks> blocks);
  void clear() { idle_.clear(); }

 private:
  size_t least_bytes_;
  size_t most_bytes_;
  std::vector<std::shared_ptr<Blocks>> idle_;
};

// The log's folder, and the syncing of SQLite's write-ahead log. SystemDisk is the real one, and the
// simulation has one that fails. It belongs to the persistence thread.
class Disk {
 public:
  // Hears 0 or an errno value. It is called from poll() or wait() only, and may throw
  // StorageError.
  using Done = std::function<void(int error)>;

  struct Listing {
    std::string stamp;                 // Empty if the folder has none.
    std::map<FileId, uint64_t> files;  // With their sizes.
  };

  virtual ~Disk() = default;

  // For messages.
  virtual std::string folder() const = 0;

  // ---- These wait for the disk, so they are for start-up and rare requests. They throw StorageError.

  // Null if there is no folder.
  virtual std::optional<Listing> list() = 0;
  // Durably, or else it returns false because the disk is full.
  virtual bool create_folder(std::string_view stamp) = 0;
  // Makes the file durable, with its name and whatever a killed process had written to it.
  virtual void settle(FileId file) = 0;
  // Whether it is known to be as create() leaves it: allocated in full, and never written.
  virtual bool is_blank(FileId file) = 0;
  // What lies beyond the file's end reads as zeros.
  virtual void read_now(FileId file, uint64_t position, Blocks& into) = 0;

  // ---- These return at once, and may finish in any order.

  // When it is done, the file, its size and its name are durable. It fails for want of room only after
  // the room that was being freed has come back.
  virtual void create(FileId file, uint64_t bytes, Done done) = 0;
  // When it is done, the bytes are durable. After an error, any part of them may be.
  virtual void write(FileId file, uint64_t position, std::shared_ptr<Blocks> from, Done done) = 0;
  virtual void read(FileId file, uint64_t position, std::shared_ptr<Blocks> into, Done done) = 0;
  // These two free room, which may take long. A crash may undo them, and their errors cost only space.
  virtual void shrink(FileId file, uint64_t bytes, std::function<void()> done) = 0;
  virtual void remove(FileId file) = 0;
  // Calls `done` once every shrinking and removal so far is over, and durable.
  virtual void when_freed(std::function<void()> done) = 0;
  // Makes SQLite's commits so far durable, and then replaces the folder's stamp, if it has one.
  virtual void sync_database(std::string stamp, Done done) = 0;

  // Reports what has finished.
  virtual void poll() = 0;
  virtual bool has_finished_something() const = 0;
  // Sleeps until something has finished, and reports it. The disk must not be idle.
  virtual void wait() = 0;
  virtual bool is_idle() const = 0;

  // fail_path() for one of the log's files.
  [[noreturn]] void fail(std::string_view action, FileId file, int error) const;
};

// Throws the StorageError for a failed request. `action` is like "write to".
[[noreturn]] void fail_path(std::string_view action, const std::string& path, int error = errno);

// Whether a request failed for want of space or descriptors, and may work later.
bool is_shortage(int error);

// The file itself, if the path is a link. SQLite keeps its write-ahead log beside that.
std::string resolved_path(const std::string& sqlite_path);
// The folder that holds the messages of this database: beside the file itself, even if the path is a link.
std::string log_folder_of(const std::string& sqlite_path);
std::string log_file_name(FileId file);

}  // namespace pssp::store
