#include "broker/persistence/store/system_disk.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <algorithm>
#include <filesystem>
#include <thread>

#include "common/base/text.h"

namespace pssp::store {
namespace {

constexpr const char* kStampName = "stamp";
constexpr size_t kMaxStampBytes = 512;
constexpr size_t kMaxOpenFiles = 16;
constexpr size_t kSpareDescriptors = 8;

// These two turn a byte count, or a negated errno value, into what Disk::Done hears.
int outcome_of_write(int64_t result, const Blocks& from) {
  if (result < 0) return static_cast<int>(-result);
  return std::cmp_equal(result, from.size()) ? 0 : ENOSPC;
}

int outcome_of_read(int64_t result, Blocks& into) {
  if (result < 0) return static_cast<int>(-result);
  std::fill(into.data() + result, into.data() + into.size(), '\0');
  return 0;
}

int read_blocks(int descriptor, uint64_t position, Blocks& into) {
  const ssize_t result = pread(descriptor, into.data(), into.size(), position);
  return outcome_of_read(result < 0 ? -errno : result, into);
}

int write_blocks_durably(int descriptor, uint64_t position, Blocks& from) {
  const ssize_t result = pwrite(descriptor, from.data(), from.size(), position);
  const int error = outcome_of_write(result < 0 ? -errno : result, from);
  return error != 0 ? error : errno_if_failed(fdatasync(descriptor));
}

}  // namespace

SystemDisk::SystemDisk(const std::string& sqlite_path, const Options& options)
    : folder_(log_folder_of(sqlite_path)),
      wal_path_(resolved_path(sqlite_path) + "-wal"),
      doorbell_(options.doorbell != nullptr ? *options.doorbell : own_doorbell_.emplace()),
      helper_("pssp-disk", doorbell_),
      folder_worker_(folder_, folder_descriptor_,
                     {.open = [this](FileId file) { return open_file(file); },
                      .close = [this](FileId file) { close_file(file); }},
                     doorbell_) {
  if (options.uses_io_uring) ring_.emplace(doorbell_);
  open_folder();
}

bool SystemDisk::open_folder() {
  folder_descriptor_.reset(open(folder_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!folder_descriptor_ && errno != ENOENT) fail_path("open", folder_);
  return static_cast<bool>(folder_descriptor_);
}

std::optional<Disk::Listing> SystemDisk::list() {
  if (!folder_descriptor_) return std::nullopt;
  Listing listing;
  try {
    for (const auto& entry : std::filesystem::directory_iterator(folder_)) {
      const std::optional<uint64_t> file = parse_unsigned(entry.path().stem().string());
      if (file && entry.path().filename() == log_file_name(*file)) listing.files[*file] = entry.file_size();
      if (entry.path().filename() == kStampName) listing.stamp = read_file(entry.path(), kMaxStampBytes);
    }
  } catch (const std::filesystem::filesystem_error& error) {
    fail_path("list", folder_, error.code().value());
  }
  return listing;
}

bool SystemDisk::create_folder(std::string_view stamp) {
  const auto succeeds = [this](int64_t result) {
    if (result < 0 && !is_shortage(errno)) fail_path("create", folder_);
    return result >= 0;
  };
  if (!folder_descriptor_ && !(succeeds(mkdir(folder_.c_str(), 0700)) && open_folder())) return false;
  stamp_.reset(openat(folder_descriptor_.get(), kStampName, O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  const UniqueFd parent(open(parent_directory(folder_).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return succeeds(stamp_.get()) && succeeds(pwrite(stamp_.get(), stamp.data(), stamp.size(), 0)) &&
         succeeds(fsync(stamp_.get())) && succeeds(fsync(folder_descriptor_.get())) &&
         succeeds(fsync(parent.get()));
}

Descriptor SystemDisk::open_file(FileId file) {
  const auto known = std::find_if(open_files_.begin(), open_files_.end(),
                                  [file](const auto& entry) { return entry.first == file; });
  if (known != open_files_.end()) {
    open_files_.splice(open_files_.begin(), open_files_, known);
    return known->second;
  }
  if (open_files_.size() == kMaxOpenFiles) open_files_.pop_back();

  const std::string name = log_file_name(file);
  UniqueFd descriptor;
  for (;;) {
    descriptor.reset(openat(folder_descriptor_.get(), name.c_str(), O_RDWR | O_CLOEXEC));
    // A folder that is only to be checked may be read-only.
    if (!descriptor && (errno == EROFS || errno == EACCES))
      descriptor.reset(openat(folder_descriptor_.get(), name.c_str(), O_RDONLY | O_CLOEXEC));
    if (descriptor) break;
    if (errno != EMFILE || (spare_descriptors_.empty() && open_files_.empty())) return nullptr;
    spare_descriptors_.empty() ? open_files_.pop_back() : spare_descriptors_.pop_back();
  }
  // Where direct I/O is refused, the same requests go through the page cache.
  fcntl(descriptor.get(), F_SETFL, O_DIRECT);
  const auto close = [this](UniqueFd* open) {
    close_into_spare(std::move(*std::unique_ptr<UniqueFd>(open)));
  };
  open_files_.emplace_front(file, Descriptor(new UniqueFd(std::move(descriptor)), close));

  while (spare_descriptors_.size() < kSpareDescriptors) {
    UniqueFd spare(fcntl(folder_descriptor_.get(), F_DUPFD_CLOEXEC, 0));
    if (!spare) break;
    spare_descriptors_.push_back(std::move(spare));
  }
  return open_files_.front().second;
}

void SystemDisk::close_file(FileId file) {
  open_files_.remove_if([file](const auto& entry) { return entry.first == file; });
}

void SystemDisk::close_into_spare(UniqueFd descriptor) {
  if (spare_descriptors_.size() < kMaxOpenFiles &&
      dup3(folder_descriptor_.get(), descriptor.get(), O_CLOEXEC) >= 0) {
    spare_descriptors_.push_back(std::move(descriptor));
  }
}

Descriptor SystemDisk::open_file_or_fail(FileId file) {
  Descriptor descriptor = open_file(file);
  if (!descriptor) fail("open", file, errno);
  return descriptor;
}

void SystemDisk::settle(FileId file) {
  if (fdatasync(open_file_or_fail(file)->get()) != 0) fail("sync", file, errno);
  if (fsync(folder_descriptor_.get()) != 0) fail_path("sync", folder_);
}

// Blocks that are allocated but were never written count as a hole.
bool SystemDisk::is_blank(FileId file) {
  const Descriptor descriptor = open_file(file);
  struct stat status{};
  return descriptor && fstat(descriptor->get(), &status) == 0 && status.st_nlink == 1 &&
         status.st_blocks * S_BLKSIZE >= status.st_size && lseek(descriptor->get(), 0, SEEK_DATA) < 0 &&
         errno == ENXIO;
}

void SystemDisk::read_now(FileId file, uint64_t position, Blocks& into) {
  if (const int error = read_blocks(open_file_or_fail(file)->get(), position, into))
    fail("read", file, error);
}

// The pause keeps a caller that tries again at once from spinning.
void SystemDisk::fail_later(int error, Done done) {
  const auto pause = [error] {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    return error;
  };
  helper_.start(pause, std::move(done));
}

void SystemDisk::write(FileId file, uint64_t position, std::shared_ptr<Blocks> from, Done done) {
  const Descriptor descriptor = open_file(file);
  if (!descriptor) return fail_later(errno, std::move(done));
  auto* const idle = std::find_if(writers_.begin(), writers_.end(), std::mem_fn(&DiskWorker::is_idle));
  DiskWorker& writer = idle != writers_.end() ? *idle : writers_.back();
  writer.start([=] { return write_blocks_durably(descriptor->get(), position, *from); }, std::move(done));
}

void SystemDisk::read(FileId file, uint64_t position, std::shared_ptr<Blocks> into, Done done) {
  const Descriptor descriptor = open_file(file);
  if (!descriptor) return fail_later(errno, std::move(done));
  if (!ring_)
    return helper_.start([=] { return read_blocks(descriptor->get(), position, *into); }, std::move(done));
  ring_->read(descriptor->get(), position, *into, [descriptor, into, done = std::move(done)](int result) {
    done(outcome_of_read(result, *into));
  });
}

void SystemDisk::sync_database(std::string stamp, Done done) {
  if (!wal_) wal_.reset(open(wal_path_.c_str(), O_RDONLY | O_CLOEXEC));
  if (!wal_) fail_path("open", wal_path_);
  if (!stamp_ && folder_descriptor_)
    stamp_.reset(openat(folder_descriptor_.get(), kStampName, O_WRONLY | O_CLOEXEC));
  const auto sync = [wal = wal_.get(), stamp_file = stamp_.get(), stamp = std::move(stamp)] {
    if (fdatasync(wal) != 0) return errno;
    // An older stamp is true as well, so this needs neither a sync nor to succeed.
    [[maybe_unused]] const ssize_t written = pwrite(stamp_file, stamp.data(), stamp.size(), 0);
    return 0;
  };
  helper_.start(sync, std::move(done));
}

bool SystemDisk::report_finished() {
  bool has_reported = false;
  for (DiskWorker& writer : writers_) has_reported |= writer.poll();
  has_reported |= helper_.poll();
  has_reported |= folder_worker_.poll();
  return (ring_ && ring_->poll()) || has_reported;
}

bool SystemDisk::has_finished_something() const {
  return (ring_ && ring_->has_finished_something()) || helper_.has_finished_something() ||
         folder_worker_.has_finished_something() ||
         std::any_of(writers_.begin(), writers_.end(), std::mem_fn(&DiskWorker::has_finished_something));
}

void SystemDisk::wait() {
  PSSP_CHECK(!is_idle());
  for (doorbell_.begin_turn(); !report_finished(); doorbell_.begin_turn()) doorbell_.sleep_until(kNever);
}

bool SystemDisk::is_idle() const {
  return (!ring_ || ring_->is_idle()) && helper_.is_idle() && folder_worker_.is_idle() &&
         std::all_of(writers_.begin(), writers_.end(), std::mem_fn(&DiskWorker::is_idle));
}

}  // namespace pssp::store
