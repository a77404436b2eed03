#include "broker/persistence/store/vfs.h"

#include <fcntl.h>

#include <new>
#include <type_traits>

#include "common/base/byte_buffer.h"
#include "common/base/failure.h"
#include "common/base/file.h"
#include "common/base/text.h"

namespace pssp::store {
namespace {

// The Unix VFS takes less than 128 KiB in one write.
constexpr size_t kMaxGatheredBytes = 128 * kKiB - 1;
constexpr size_t kWriteBackBytes = 200 * kKiB;

// SQLite allocates this, with the parent's file straight after it.
struct GatheringFile {
  sqlite3_file base;
  bool is_database;
  sqlite3_int64 gathered_at;
  ByteBuffer gathered;
  UniqueFd for_write_back;  // SQLite does not share its own descriptor.
  size_t bytes_in_cache;    // Written since the disk was last set to work.

  static GatheringFile& of(sqlite3_file* file) { return *reinterpret_cast<GatheringFile*>(file); }
  sqlite3_file* parent() { return reinterpret_cast<sqlite3_file*>(this + 1); }

  int flush() {
    if (gathered.empty()) return SQLITE_OK;
    const int result = parent()->pMethods->xWrite(parent(), gathered.data(), gathered.size(), gathered_at);
    bytes_in_cache += gathered.size();
    gathered.clear();
    return result;
  }

  // Only a hint. It waits for nothing and consumes no error, so the sync that follows still reports any.
  void start_write_back_if_due() {
    if (bytes_in_cache < kWriteBackBytes || !for_write_back) return;
    bytes_in_cache = 0;
    sync_file_range(for_write_back.get(), 0, 0, SYNC_FILE_RANGE_WRITE);
  }
};

template <auto Method, typename... Arguments>
auto pass_on(sqlite3_file* file, Arguments... arguments) {
  sqlite3_file* parent = GatheringFile::of(file).parent();
  return (parent->pMethods->*Method)(parent, arguments...);
}

template <auto Method, typename... Arguments>
int flush_and_pass_on(sqlite3_file* file, Arguments... arguments) {
  const int result = GatheringFile::of(file).flush();
  return result != SQLITE_OK ? result : pass_on<Method>(file, arguments...);
}

int gather_write(sqlite3_file* file, const void* data, int bytes, sqlite3_int64 at) {
  GatheringFile& self = GatheringFile::of(file);
  const bool is_adjacent = at == self.gathered_at + static_cast<sqlite3_int64>(self.gathered.size());
  if (!is_adjacent || self.gathered.size() + bytes > kMaxGatheredBytes) {
    if (const int result = self.flush(); result != SQLITE_OK) return result;
    self.start_write_back_if_due();
  }
  if (self.gathered.empty()) self.gathered_at = at;
  self.gathered.append({static_cast<const char*>(data), static_cast<size_t>(bytes)});
  return SQLITE_OK;
}

int flush_and_sync(sqlite3_file* file, int flags) {
  const int result = flush_and_pass_on<&sqlite3_io_methods::xSync>(file, flags);
  GatheringFile::of(file).bytes_in_cache = 0;
  return result;
}

int truncate_unless_database(sqlite3_file* file, sqlite3_int64 size) {
  GatheringFile& self = GatheringFile::of(file);
  return self.is_database ? self.flush() : flush_and_pass_on<&sqlite3_io_methods::xTruncate>(file, size);
}

// What is still gathered was never synced, so it belongs to a transaction that did not commit.
int close_gathering_file(sqlite3_file* file) {
  const int result = pass_on<&sqlite3_io_methods::xClose>(file);
  GatheringFile::of(file).~GatheringFile();
  return result;
}

// Version 1 has no shared memory, which exclusive locking does without.
const sqlite3_io_methods kGatheringMethods = {
    .iVersion = 1,
    .xClose = close_gathering_file,
    .xRead = flush_and_pass_on<&sqlite3_io_methods::xRead>,
    .xWrite = gather_write,
    .xTruncate = truncate_unless_database,
    .xSync = flush_and_sync,
    .xFileSize = flush_and_pass_on<&sqlite3_io_methods::xFileSize>,
    .xLock = pass_on<&sqlite3_io_methods::xLock>,
    .xUnlock = pass_on<&sqlite3_io_methods::xUnlock>,
    .xCheckReservedLock = pass_on<&sqlite3_io_methods::xCheckReservedLock>,
    .xFileControl = pass_on<&sqlite3_io_methods::xFileControl>,
    .xSectorSize = pass_on<&sqlite3_io_methods::xSectorSize>,
    .xDeviceCharacteristics = pass_on<&sqlite3_io_methods::xDeviceCharacteristics>,
};

}  // namespace

Vfs::Vfs(const char* parent)
    : parent_(sqlite3_vfs_find(parent)), name_(concat("pssp-", reinterpret_cast<uintptr_t>(this))) {
  PSSP_CHECK(parent_ != nullptr);
  vfs_ = *parent_;
  vfs_.szOsFile += sizeof(GatheringFile);
  vfs_.zName = name();
  vfs_.xOpen = open;
  sqlite3_vfs_register(&vfs_, 0);
}

Vfs::~Vfs() {
  sqlite3_vfs_unregister(&vfs_);
}

int Vfs::open(sqlite3_vfs* vfs, const char* path, sqlite3_file* file, int flags, int* out_flags) {
  static_assert(std::is_standard_layout_v<Vfs>);
  sqlite3_vfs* parent = reinterpret_cast<Vfs*>(vfs)->parent_;
  if ((flags & (SQLITE_OPEN_MAIN_DB | SQLITE_OPEN_WAL)) == 0) {
    return parent->xOpen(parent, path, file, flags, out_flags);
  }
  auto* self = new (file) GatheringFile{.is_database = (flags & SQLITE_OPEN_MAIN_DB) != 0};
  const int result = parent->xOpen(parent, path, self->parent(), flags, out_flags);
  if (self->parent()->pMethods != nullptr) file->pMethods = &kGatheringMethods;
  // Closing any descriptor of a file drops the process's locks on it, so this one stays until SQLite's goes.
  if (result == SQLITE_OK && parent == sqlite3_vfs_find(nullptr)) {
    self->for_write_back.reset(::open(path, O_RDONLY | O_CLOEXEC));
  }
  return result;
}

}  // namespace pssp::store
