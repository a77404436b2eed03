#include "broker/persistence/store/disk.h"

#include <filesystem>
#include <system_error>

#include "common/base/text.h"

namespace pssp::store {

void Disk::fail(std::string_view action, FileId file, int error) const {
  throw StorageError(concat("cannot ", action, ' ', printable(folder()), '/', log_file_name(file), ": ",
                            std::generic_category().message(error)));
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
