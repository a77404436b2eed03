#include "common/base/failure.h"

#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "common/base/text.h"

namespace pssp {

void throw_system_failure(std::string_view action, int error) {
  throw Failure(concat(action, ": ", std::generic_category().message(error)));
}

void abort_on_broken_invariant(const char* condition, const char* file, int line) {
  std::fprintf(stderr, "internal error at %s:%d: %s does not hold\n", file, line, condition);
  std::abort();
}

}  // namespace pssp
