#pragma once

#include <string>

#include "common/base/file.h"

namespace pssp::store {

// Holds <sqlite_path>.lock exclusively. The kernel frees it when the process ends, however that happens.
class Lock {
 public:
  // Throws a Failure if another process has it.
  explicit Lock(const std::string& sqlite_path);

  // The same, but first says to run setup if there is no database.
  static Lock of_existing(const std::string& sqlite_path);

 private:
  UniqueFd file_;
};

}  // namespace pssp::store
