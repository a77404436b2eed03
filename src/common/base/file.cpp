#include "common/base/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>

#include "common/base/failure.h"
#include "common/base/text.h"

namespace pssp {
namespace {

[[noreturn]] void throw_path_failure(std::string_view verb, std::string_view path) {
  const int error = errno;
  throw_system_failure(concat("cannot ", verb, ' ', printable(path)), error);
}

class TemporaryFile {
 public:
  explicit TemporaryFile(const std::string& beside)
      : path_(beside + ".XXXXXX"), fd_(mkostemp(path_.data(), O_CLOEXEC)) {
    if (!fd_) throw_path_failure("create", beside);
  }
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile() { unlink(path_.c_str()); }

  const char* path() const { return path_.c_str(); }
  int fd() const { return fd_.get(); }

 private:
  std::string path_;
  UniqueFd fd_;
};

}  // namespace

void UniqueFd::reset(int fd) {
  if (fd_ >= 0) close(fd_);
  fd_ = fd;
}

std::string read_file(const std::string& path, size_t max_bytes) {
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd) throw_path_failure("open", path);
  std::string contents;
  std::array<char, 16384> chunk;
  while (const ssize_t got = read(fd.get(), chunk.data(), chunk.size())) {
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) throw_path_failure("read", path);
    contents.append(chunk.data(), got);
    if (contents.size() > max_bytes) {
      throw Failure(concat(printable(path), " is larger than the limit of ", max_bytes, " bytes"));
    }
  }
  return contents;
}

void write_all(int fd, std::string_view bytes, std::string_view name) {
  while (!bytes.empty()) {
    const ssize_t written = write(fd, bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) throw_path_failure("write to", name);
    bytes.remove_prefix(written);
  }
}

void write_private_file(const std::string& path, std::string_view contents, IfExists if_exists) {
  {
    const TemporaryFile temporary(path);
    write_all(temporary.fd(), contents, path);
    if (fsync(temporary.fd()) != 0) throw_path_failure("sync", path);
    // link() refuses an existing name atomically, on every file system that has hard links.
    const auto publish = if_exists == IfExists::replace ? rename : link;
    if (publish(temporary.path(), path.c_str()) != 0) {
      if (errno == EEXIST)
        throw Failure(concat(printable(path), " already exists, and is never overwritten"));
      throw_path_failure("create", path);
    }
  }
  sync_parent_directory(path);
}

void sync_parent_directory(const std::string& path) {
  const std::string directory = parent_directory(path);
  const UniqueFd fd(open(directory.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!fd || fsync(fd.get()) != 0) throw_path_failure("sync", directory);
}

std::string parent_directory(const std::string& path) {
  const size_t slash = path.rfind('/');
  if (slash == std::string::npos) return ".";
  return path.substr(0, slash == 0 ? 1 : slash);
}

std::string resolve_beside(const std::string& file, const std::string& path) {
  if (path.starts_with('/')) return path;
  return file.substr(0, file.rfind('/') + 1) + path;
}

bool path_exists(const std::string& path) {
  struct stat status{};
  return lstat(path.c_str(), &status) == 0;
}

bool is_readable_by_others(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && (status.st_mode & (S_IRGRP | S_IROTH)) != 0;
}

}  // namespace pssp
