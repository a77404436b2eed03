#pragma once

#include <sqlite3.h>

#include <string>

namespace pssp::store {

// A thin layer over another SQLite VFS, registered while this object lives. It changes three things:
//
// - Adjacent writes to the database and its WAL are gathered until the next sync or read, where SQLite would
//   make two system calls for each page. It relies on nothing before a sync, so no guarantee is touched.
// - The disk starts on a large commit or checkpoint while the rest of it is still being written.
// - The database file never shrinks, so that room reserved at its end survives a checkpoint.
class Vfs {
 public:
  // `parent` is the name of the VFS underneath, or null for the default.
  explicit Vfs(const char* parent);
  Vfs(const Vfs&) = delete;
  Vfs& operator=(const Vfs&) = delete;
  ~Vfs();

  const char* name() const { return name_.c_str(); }

 private:
  static int open(sqlite3_vfs* vfs, const char* path, sqlite3_file* file, int flags, int* out_flags);

  // First, so that open() finds this object from it. It is a copy of the parent's, whose other methods read
  // their pAppData from it.
  sqlite3_vfs vfs_{};
  sqlite3_vfs* parent_;
  std::string name_;
};

}  // namespace pssp::store
