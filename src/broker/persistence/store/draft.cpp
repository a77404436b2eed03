#include "broker/persistence/store/draft.h"

#include <unistd.h>

#include <filesystem>

#include "common/base/failure.h"
#include "common/base/file.h"
#include "common/base/text.h"

namespace pssp::store {

Draft::Draft(std::string final_path) : final_path_(std::move(final_path)), path_(final_path_ + ".draft") {
  if (path_exists(final_path_)) {
    throw Failure(concat(printable(final_path_), " already exists, and was left untouched"));
  }
  remove_files();
  write_private_file(path_, "");
}

Draft::~Draft() {
  remove_files();
}

void Draft::publish() {
  // A WAL that an earlier database of this name left behind would be replayed into this one.
  unlink((final_path_ + "-wal").c_str());
  sync_parent_directory(final_path_);
  if (link(path_.c_str(), final_path_.c_str()) != 0)
    throw_system_failure("cannot create " + printable(final_path_));
  remove_files();
  sync_parent_directory(final_path_);
}

void Draft::remove_files() const {
  for (const char* suffix : {"", "-wal", "-journal"}) unlink((path_ + suffix).c_str());
  std::error_code ignored;
  std::filesystem::remove_all(path_ + "-log", ignored);
}

}  // namespace pssp::store
