#include "simulation/faulty_disk.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace pssp::test {
namespace {

constexpr size_t kSectorBytes = 512;

void overwrite(std::string& contents, size_t at, std::string_view bytes) {
  contents.resize(std::max(contents.size(), at + bytes.size()));
  contents.replace(at, bytes.size(), bytes);
}

}  // namespace

FaultyDisk::FaultyDisk(uint64_t seed) : vfs_(*sqlite3_vfs_find(nullptr)), random_(seed) {
  instance = this;
  vfs_.zName = kName;
  vfs_.szOsFile = sizeof(Handle);
  vfs_.xOpen = [](sqlite3_vfs*, const char* path, sqlite3_file* handle, int flags, int* out_flags) {
    *reinterpret_cast<Handle*>(handle) = {{&methods()}, &instance->files_[path]};
    if (out_flags != nullptr) *out_flags = flags;
    return SQLITE_OK;
  };
  vfs_.xDelete = [](sqlite3_vfs*, const char* path, int) {
    if (instance->down_) return SQLITE_IOERR_DELETE;
    instance->files_.erase(path);
    return SQLITE_OK;
  };
  vfs_.xAccess = [](sqlite3_vfs*, const char* path, int, int* exists) {
    const auto found = instance->files_.find(path);
    *exists = static_cast<int>(found != instance->files_.end() && !found->second.visible.empty());
    return SQLITE_OK;
  };
  sqlite3_vfs_register(&vfs_, 0);
}

FaultyDisk::~FaultyDisk() {
  sqlite3_vfs_unregister(&vfs_);
  instance = nullptr;
}

const sqlite3_io_methods& FaultyDisk::methods() {
  static const sqlite3_io_methods kMethods = {
      .iVersion = 1,
      .xClose = [](sqlite3_file*) { return SQLITE_OK; },
      .xRead =
          [](sqlite3_file* handle, void* out, int size, sqlite3_int64 at) {
            const std::string& contents = file_of(handle).visible;
            std::memset(out, 0, size);
            const size_t got =
                contents.copy(static_cast<char*>(out), size, std::min<size_t>(at, contents.size()));
            return std::cmp_equal(got, size) ? SQLITE_OK : SQLITE_IOERR_SHORT_READ;
          },
      .xWrite =
          [](sqlite3_file* handle, const void* data, int size, sqlite3_int64 at) {
            return instance->write(file_of(handle),
                                   {static_cast<const char*>(data), static_cast<size_t>(size)}, at);
          },
      .xTruncate =
          [](sqlite3_file* handle, sqlite3_int64 size) {
            if (instance->down_) return SQLITE_IOERR_TRUNCATE;
            File& file = file_of(handle);
            file.visible.resize(size);
            file = {file.visible, file.visible};
            return SQLITE_OK;
          },
      .xSync = [](sqlite3_file* handle, int) { return instance->sync(file_of(handle)); },
      .xFileSize =
          [](sqlite3_file* handle, sqlite3_int64* size) {
            *size = file_of(handle).visible.size();
            return SQLITE_OK;
          },
      .xLock = [](sqlite3_file*, int) { return SQLITE_OK; },
      .xUnlock = [](sqlite3_file*, int) { return SQLITE_OK; },
      .xCheckReservedLock = [](sqlite3_file*, int* is_reserved) { return *is_reserved = SQLITE_OK; },
      .xFileControl =
          [](sqlite3_file* handle, int operation, void* argument) {
            if (operation != SQLITE_FCNTL_SIZE_HINT) return SQLITE_NOTFOUND;
            return instance->allocate(file_of(handle), *static_cast<sqlite3_int64*>(argument));
          },
      .xSectorSize = [](sqlite3_file*) { return static_cast<int>(kSectorBytes); },
      .xDeviceCharacteristics = [](sqlite3_file*) { return SQLITE_IOCAP_POWERSAFE_OVERWRITE; },
  };
  return kMethods;
}

void FaultyDisk::strike(Fault fault) {
  down_ = fault;
  has_failed_ = true;
}

std::optional<FaultyDisk::Fault> FaultyDisk::begin_operation() {
  operations_after_failure_ += static_cast<uint64_t>(has_failed_);
  if (down_) return down_;
  ++operations_;
  if (!planned_ || planned_->first > operations_) return std::nullopt;
  const Fault fault = std::exchange(planned_, std::nullopt)->second;
  if (fault == Fault::power_loss || fault == Fault::process_kill) strike(fault);
  return fault;
}

int FaultyDisk::write(File& file, std::string_view bytes, size_t at) {
  const bool was_down = down_.has_value();
  const std::optional<Fault> fault = begin_operation();
  if (was_down) return SQLITE_IOERR_WRITE;
  size_t taken = fault ? random_() % bytes.size() : bytes.size();
  if (is_full_) taken = std::min(taken, file.visible.size() - std::min(file.visible.size(), at));
  if (taken > 0) {
    overwrite(file.visible, at, bytes.substr(0, taken));
    file.unsynced.push_back({at, std::string(bytes.substr(0, taken)), operations_});
  }
  if (taken == bytes.size()) return SQLITE_OK;
  if (!fault || fault == Fault::no_space) return SQLITE_FULL;
  has_failed_ = true;
  return SQLITE_IOERR_WRITE;
}

int FaultyDisk::sync(File& file, uint64_t through_operation) {
  // SQLite's own VFS reports ENOSPC from a sync as any other failure of it.
  if (begin_operation()) {
    has_failed_ = true;
    if (!down_) keep_some_of_unsynced(file);
    return SQLITE_IOERR_FSYNC;
  }
  std::erase_if(file.unsynced, [&](const Write& write) {
    if (write.operation <= through_operation) overwrite(file.durable, write.at, write.bytes);
    return write.operation <= through_operation;
  });
  return SQLITE_OK;
}

int FaultyDisk::allocate(File& file, size_t size) {
  if (size <= file.visible.size()) return SQLITE_OK;
  if (is_full_ || down_) return SQLITE_IOERR_WRITE;
  file.visible.resize(size);
  file.unsynced.push_back({size, ""});
  return SQLITE_OK;
}

// A disk may have taken any of the sectors, in any order. Whole writes are likelier, to reach the rarer
// states.
void FaultyDisk::keep_some_of_unsynced(File& file) {
  for (const Write& write : std::exchange(file.unsynced, {})) {
    const uint64_t fate = random_() % 4;
    if (fate == 0) continue;
    if (fate > 1) overwrite(file.durable, write.at, write.bytes);
    for (size_t done = 0; fate == 1 && done < write.bytes.size();) {
      const size_t size = kSectorBytes - (write.at + done) % kSectorBytes;
      if (random_() % 2 == 0)
        overwrite(file.durable, write.at + done, std::string_view(write.bytes).substr(done, size));
      done += size;
    }
  }
  file.visible = file.durable;
}

bool FaultyDisk::contains(std::string_view bytes) const {
  const auto has_them = [bytes](const auto& entry) {
    return entry.second.visible.find(bytes) != std::string::npos;
  };
  return std::any_of(files_.begin(), files_.end(), has_them) ||
         std::any_of(log_files_.begin(), log_files_.end(), has_them);
}

void FaultyDisk::restart() {
  restart_folder();
  if (down_ == Fault::power_loss) {
    for (auto& [path, file] : files_) keep_some_of_unsynced(file);
  }
  down_.reset();
  has_failed_ = false;
  operations_after_failure_ = 0;
}

}  // namespace pssp::test
