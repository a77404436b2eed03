#include "unit/support/files.h"

#include <cstdlib>
#include <filesystem>

#include "common/base/failure.h"

namespace pssp::test {

TemporaryDirectory::TemporaryDirectory()
    : path_(std::filesystem::temp_directory_path() / "pssp-test-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) throw_system_failure("cannot create a temporary folder");
}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace pssp::test
