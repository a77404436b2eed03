#include "unit/support/files.h"

#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "common/base/bytes.h"
#include "common/base/failure.h"
#include "common/base/file.h"

namespace pssp::test {

std::optional<std::string> read_vectors(const std::string& name) {
  const std::string path = "../shared/vectors/" + name;
  if (path_exists(path)) return read_file(path, 16 * kMiB);
  std::printf("SKIPPED: %s is absent\n", path.c_str());
  return std::nullopt;
}

TemporaryDirectory::TemporaryDirectory()
    : path_(std::filesystem::temp_directory_path() / "pssp-test-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) throw_system_failure("cannot create a temporary folder");
}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace pssp::test
