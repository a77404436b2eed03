#include "broker/persistence/store/disk.h"

#include <filesystem>
#include <system_error>

#include "common/base/text.h"

namespace pssp::store {

std::shared_ptr<Blocks> BlocksPool::take(size_t bytes) {
  if (bytes > most_bytes_) return std::make_shared<Blocks>(bytes);
  if (idle_.empty()) idle_.push_back(std::make_shared<Blocks>(least_bytes_));
  std::shared_ptr<Blocks> blocks = std::move(idle_.back());
  idle_.pop_back();
  blocks->resize(bytes);
  return blocks;
}

void BlocksPool::give_back(std::shared_ptr<Blocks> blocks) {
  if (blocks->capacity() <= most_bytes_) idle_.push_back(std::move(blocks));
}

void Disk::fail(std::string_view action, FileId file, int error) const {
  fail_path(action, concat(folder(), '/', log_file_name(file)), error);
}

void fail_path(std::string_view action, const std::string& path, int error) {
  throw StorageError(
      concat("cannot ", action, ' ', printable(path), ": ", std::generic_category().message(error)));
}

bool is_shortage(int error) {
  return error == ENOSPC || error == EDQUOT || error == EMFILE || error == ENFILE;
}

std::string resolved_path(const std::string& sqlite_path) {
  std::error_code error;
  const std::filesystem::path resolved = std::filesystem::canonical(sqlite_path, error);
  return error ? sqlite_path : resolved.string();
}

std::string log_folder_of(const std::string& sqlite_path) {
  return resolved_path(sqlite_path) + "-log";
}

std::string log_file_name(FileId file) {
  constexpr size_t kDigits = 10;
  const std::string number = concat(file);
  return concat(std::string(kDigits - std::min(kDigits, number.size()), '0'), number, ".log");
}

}  // namespace pssp::store
