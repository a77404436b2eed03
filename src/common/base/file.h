#pragma once

#include <string>
#include <string_view>
#include <utility>

namespace pssp {

class UniqueFd {
 public:
  UniqueFd() = default;
  explicit UniqueFd(int fd) : fd_(fd) {}
  UniqueFd(UniqueFd&& other) noexcept : fd_(other.release()) {}
  UniqueFd& operator=(UniqueFd&& other) noexcept {
    reset(other.release());
    return *this;
  }
  ~UniqueFd() { reset(); }

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  int release() { return std::exchange(fd_, -1); }
  void reset(int fd = -1);

 private:
  int fd_ = -1;
};

// The functions below throw a Failure that names the path.

// Reads a file, pipe or device to its end.
std::string read_file(const std::string& path, size_t max_bytes);

// Writes all of `bytes` to a blocking descriptor.
void write_all(int fd, std::string_view bytes, std::string_view name);

enum class IfExists { fail, replace };

// Creates a file with mode 0600. It appears whole and synced, or not at all.
void write_private_file(const std::string& path, std::string_view contents,
                        IfExists if_exists = IfExists::fail);

// Makes the creation, renaming or removal of `path` durable.
void sync_parent_directory(const std::string& path);

// "." for a bare name.
std::string parent_directory(const std::string& path);

// `path` if it is absolute, else `path` under the folder that holds `file`.
std::string resolve_beside(const std::string& file, const std::string& path);

// True for a dangling link too, since creating that name would fail.
bool path_exists(const std::string& path);

// Whether the group or others may read it.
bool is_readable_by_others(const std::string& path);

}  // namespace pssp
