#pragma once

#include <sqlite3.h>

#include <string>

namespace pssp::store {

// A thin layer over another SQLite VFS, registered while this object lives. It changes four things:
//
// - Adjacent writes to the database and its WAL are gathered until the next sync or read, where SQLite would
//   make two system calls for each page. It relies on nothing before a sync, so no guarantee is touched.
// - A commit's sync can be left to the caller.
// - Neither file ever shrinks, so that room reserved at its end survives a checkpoint.
// - The unused middle of each B-tree page is written as zeros. Even with secure_delete, SQLite leaves copies
//   of the rows there that it has moved to another page.
class Vfs {
 public:
  // With more pages, the first byte of one would not tell whether it belongs to a B-tree.
  static constexpr uint32_t kMaxPages = (1 << 25) - 1;

  // While this lives, a commit's frames are handed to the kernel but not synced.
  class PostponedSync {
   public:
    explicit PostponedSync(Vfs& vfs) : vfs_(vfs) { vfs_.postpones_sync_ = true; }
    PostponedSync(const PostponedSync&) = delete;
    PostponedSync& operator=(const PostponedSync&) = delete;
    ~PostponedSync() { vfs_.postpones_sync_ = false; }

   private:
    Vfs& vfs_;
  };

  // `parent` is the name of the VFS underneath, or null for the default.
  explicit Vfs(const char* parent);
  Vfs(const Vfs&) = delete;
  Vfs& operator=(const Vfs&) = delete;
  ~Vfs();

  const char* name() const { return name_.c_str(); }

  // Shrinks a file after all. Returns SQLite's result code.
  static int truncate(sqlite3_file& file, sqlite3_int64 bytes);

 private:
  static int open(sqlite3_vfs* vfs, const char* path, sqlite3_file* file, int flags, int* out_flags);

  // First, so that open() finds this object from it. It is a copy of the parent's, whose other methods read
  // their pAppData from it.
  sqlite3_vfs vfs_{};
  sqlite3_vfs* parent_;
  std::string name_;
  bool postpones_sync_ = false;
};

}  // namespace pssp::store
