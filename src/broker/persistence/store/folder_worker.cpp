#include "broker/persistence/store/folder_worker.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "common/base/text.h"

namespace pssp::store {
namespace {

constexpr off_t kFreeingStepBytes = kMiB;
// A file is shrunk and later removed, so with one more than that the queue gets shorter.
constexpr int kFreeingsPerCreation = 3;

int reserve_blocks(int descriptor, uint64_t bytes) {
  if (fallocate(descriptor, 0, 0, bytes) == 0) return 0;
  // Where blocks cannot be reserved, a full disk shows when they are written.
  return errno == EOPNOTSUPP ? errno_if_failed(ftruncate(descriptor, bytes)) : errno;
}

// On a file system that is mounted with `discard`, freeing blocks holds up every other request to the disk,
// for longer the more there are. So they go in steps, with as long again between them for commits.
int cut_in_steps(int descriptor, off_t bytes) {
  for (off_t left = lseek(descriptor, 0, SEEK_END); left > bytes;) {
    left = std::max(bytes, left - kFreeingStepBytes);
    const auto began = std::chrono::steady_clock::now();
    if (ftruncate(descriptor, left) != 0) return errno;
    if (left > bytes) std::this_thread::sleep_for(std::chrono::steady_clock::now() - began);
  }
  return 0;
}

bool has_a_name(int descriptor) {
  struct stat status{};
  return fstat(descriptor, &status) != 0 || status.st_nlink > 0;
}

}  // namespace

void FolderWorker::create(FileId file, uint64_t bytes, Disk::Done done) {
  creations_.push_back({file, bytes, std::move(done)});
  if (!is_busy_) start_next();
}

// An erasure relies on the cut, so it has to work without a descriptor too.
void FolderWorker::shrink(FileId file, uint64_t bytes, std::function<void()> done) {
  const auto prepare = [this, file, bytes] {
    return [descriptor = files_.open(file), path = concat(path_, '/', log_file_name(file)), bytes] {
      if (!descriptor) return errno_if_failed(truncate(path.c_str(), bytes));
      const int error = cut_in_steps(descriptor->get(), bytes);
      return error != 0 ? error : errno_if_failed(fdatasync(descriptor->get()));
    };
  };
  free({prepare, [done = std::move(done)](int /*error*/) { done(); }});
}

// Without a descriptor, unlinking frees all the blocks at once.
void FolderWorker::remove(FileId file) {
  const auto prepare = [this, file] {
    const Descriptor descriptor = files_.open(file);
    files_.close(file);
    return [folder = folder_.get(), name = log_file_name(file), descriptor] {
      if (unlinkat(folder, name.c_str(), 0) != 0) return errno;
      // A file that still has a name is somebody's hard link.
      return descriptor && !has_a_name(descriptor->get()) ? cut_in_steps(descriptor->get(), 0) : 0;
    };
  };
  free({prepare, [](int /*error*/) {}});
}

void FolderWorker::when_freed(std::function<void()> done) {
  const auto prepare = [this] { return [folder = folder_.get()] { return errno_if_failed(fsync(folder)); }; };
  const auto report = [this, done = std::move(done)](int error) {
    if (error != 0) fail_path("sync", path_, error);
    done();
  };
  free({prepare, report});
}

void FolderWorker::free(Freeing freeing) {
  freeings_.push_back(std::move(freeing));
  if (!is_busy_) start_next();
}

// Publishers may be waiting for a new file, so it does not queue behind all that is to be freed. The two
// kinds take turns, or else the folder could grow faster than it is freed.
void FolderWorker::start_next() {
  is_busy_ = !creations_.empty() || !freeings_.empty();
  if (freeings_.empty()) owed_freeings_ = 0;
  if (!is_busy_) return;
  if (!freeings_.empty() && (creations_.empty() || owed_freeings_ > 0 || creations_.front().lacked_room)) {
    start_freeing();
  } else if (creations_.front().has_name) {
    allocate();
  } else {
    make_name();
  }
}

void FolderWorker::start_freeing() {
  owed_freeings_ = std::max(0, owed_freeings_ - 1);
  thread_.start(freeings_.front().prepare(), [this](int error) {
    const Disk::Done done = std::move(freeings_.front().done);
    freeings_.pop_front();
    start_next();
    done(error);
  });
}

// The name is made first, since that needs no descriptor.
void FolderWorker::make_name() {
  const auto work = [folder = folder_.get(), name = log_file_name(creations_.front().file)] {
    return errno_if_failed(mknodat(folder, name.c_str(), S_IFREG | 0600, 0));
  };
  thread_.start(work, [this](int error) {
    creations_.front().has_name = error == 0;
    error == 0 ? allocate() : end_creation(error);
  });
}

void FolderWorker::allocate() {
  const Descriptor descriptor = files_.open(creations_.front().file);
  const auto work = [descriptor, open_error = errno, folder = folder_.get(),
                     bytes = creations_.front().bytes] {
    if (!descriptor) return open_error;
    if (const int error = reserve_blocks(descriptor->get(), bytes)) return error;
    return fsync(descriptor->get()) != 0 ? errno : errno_if_failed(fsync(folder));
  };
  thread_.start(work, [this](int error) { end_creation(error); });
}

// One that lacks room stays first in line, so that no later one takes what is being freed for it.
void FolderWorker::end_creation(int error) {
  owed_freeings_ = kFreeingsPerCreation;
  Creation& creation = creations_.front();
  if (is_shortage(error) && !creation.lacked_room && !freeings_.empty()) {
    creation.lacked_room = true;
    return start_next();
  }
  const Disk::Done done = std::move(creation.done);
  creations_.pop_front();
  start_next();
  done(error);
}

}  // namespace pssp::store
