#include "broker/persistence/store/vfs.h"

#include <algorithm>
#include <new>
#include <span>
#include <type_traits>

#include "common/base/byte_buffer.h"
#include "common/base/failure.h"
#include "common/base/text.h"

namespace pssp::store {
namespace {

// The Unix VFS takes less than 128 KiB in one write.
constexpr size_t kMaxGatheredBytes = 128 * kKiB - 1;

// SQLite allocates this, with the parent's file straight after it.
struct GatheringFile {
  sqlite3_file base;
  bool is_database;
  const bool* postpones_sync;  // The Vfs's.
  bool has_unsynced_header;
  sqlite3_int64 gathered_at;
  ByteBuffer gathered;

  static GatheringFile& of(sqlite3_file* file) { return *reinterpret_cast<GatheringFile*>(file); }
  sqlite3_file* parent() { return reinterpret_cast<sqlite3_file*>(this + 1); }

  int flush() {
    if (gathered.empty()) return SQLITE_OK;
    const int result = parent()->pMethods->xWrite(parent(), gathered.data(), gathered.size(), gathered_at);
    gathered.clear();
    return result;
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

// https://sqlite.org/fileformat.html#b_tree_pages. Every other page but the first starts with a page number.
void blank_unused_space(std::span<char> page) {
  constexpr uint8_t kInteriorIndex = 0x02, kInteriorTable = 0x05, kLeafIndex = 0x0a, kLeafTable = 0x0d;
  ByteReader header({page.data(), page.size()});
  const auto kind = header.read<uint8_t>();
  const bool is_leaf = kind == kLeafIndex || kind == kLeafTable;
  if (!is_leaf && kind != kInteriorIndex && kind != kInteriorTable) return;
  header.read<uint16_t>();  // The first free block, which secure_delete takes care of.
  const size_t pointers_end = (is_leaf ? 8 : 12) + sizeof(uint16_t) * header.read<uint16_t>();
  const size_t cells_start = header.read<uint16_t>();
  if (pointers_end < cells_start && cells_start <= page.size())
    std::fill(page.begin() + pointers_end, page.begin() + cells_start, '\0');
}

int gather_write(sqlite3_file* file, const void* data, int bytes, sqlite3_int64 at) {
  GatheringFile& self = GatheringFile::of(file);
  const bool is_adjacent = at == self.gathered_at + static_cast<sqlite3_int64>(self.gathered.size());
  if (!is_adjacent || self.gathered.size() + bytes > kMaxGatheredBytes) {
    if (const int result = self.flush(); result != SQLITE_OK) return result;
  }
  if (at == 0) self.has_unsynced_header = true;
  if (self.gathered.empty()) self.gathered_at = at;
  self.gathered.append({static_cast<const char*>(data), static_cast<size_t>(bytes)});
  if (self.is_database) blank_unused_space(std::span(self.gathered.data(), self.gathered.size()).last(bytes));
  return SQLITE_OK;
}

// The sync of a new WAL header is never postponed. Otherwise a power loss could leave the old header in front
// of a part of the old frames, and recovery would copy those over newer pages.
int flush_and_sync(sqlite3_file* file, int flags) {
  GatheringFile& self = GatheringFile::of(file);
  if (*self.postpones_sync && !self.is_database && !self.has_unsynced_header) return self.flush();
  self.has_unsynced_header = false;
  return flush_and_pass_on<&sqlite3_io_methods::xSync>(file, flags);
}

int keep_size(sqlite3_file* file, sqlite3_int64 /*size*/) {
  return GatheringFile::of(file).flush();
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
    .xTruncate = keep_size,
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

int Vfs::truncate(sqlite3_file& file, sqlite3_int64 bytes) {
  return flush_and_pass_on<&sqlite3_io_methods::xTruncate>(&file, bytes);
}

int Vfs::open(sqlite3_vfs* vfs, const char* path, sqlite3_file* file, int flags, int* out_flags) {
  static_assert(std::is_standard_layout_v<Vfs>);
  const Vfs& owner = *reinterpret_cast<Vfs*>(vfs);
  sqlite3_vfs* parent = owner.parent_;
  if ((flags & (SQLITE_OPEN_MAIN_DB | SQLITE_OPEN_WAL)) == 0) {
    return parent->xOpen(parent, path, file, flags, out_flags);
  }
  auto* self = new (file) GatheringFile{.is_database = (flags & SQLITE_OPEN_MAIN_DB) != 0,
                                        .postpones_sync = &owner.postpones_sync_};
  const int result = parent->xOpen(parent, path, self->parent(), flags, out_flags);
  if (self->parent()->pMethods != nullptr) file->pMethods = &kGatheringMethods;
  return result;
}

}  // namespace pssp::store
