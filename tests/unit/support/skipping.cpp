#include "unit/support/skipping.h"

#include <cstdio>
#include <set>

namespace pssp::test {
namespace {

// A function, because doctest's decorators are evaluated before main.
std::set<std::string>& skip_reasons() {
  static std::set<std::string> reasons;
  return reasons;
}

}  // namespace

void note_skipped(const std::string& reason) {
  skip_reasons().insert(reason);
}

bool report_skipped() {
  for (const std::string& reason : skip_reasons()) std::printf("SKIPPED: %s\n", reason.c_str());
  return !skip_reasons().empty();
}

}  // namespace pssp::test
