#include "unit/support/vectors.h"

#include <cstdlib>

#include "common/base/bytes.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "unit/support/skipping.h"

namespace pssp::test {
namespace {

constexpr size_t kMaxVectorBytes = 16 * kMiB;

std::string public_path(const std::string& name) {
  const char* folder = secure_getenv("PSSP_VECTORS");
  return concat(folder != nullptr ? folder : "../shared/vectors", '/', name);
}

}  // namespace

json::Object protocol_vectors() {
  return json::parse_object(read_file("tests/vectors/pssp-1.json", kMaxVectorBytes));
}

doctest::skip needs_public_vectors(const std::string& folder) {
  const bool is_absent = !path_exists(public_path(folder));
  if (is_absent) note_skipped("there are no vectors in " + public_path(folder));
  return {is_absent};
}

std::string read_public_vectors(const std::string& name) {
  return read_file(public_path(name), kMaxVectorBytes);
}

}  // namespace pssp::test
