#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include "unit/support/skipping.h"

int main(int argc, char** argv) {
  constexpr int kMesonSkipStatus = 77;
  const int status = doctest::Context(argc, argv).run();
  const bool has_skipped = pssp::test::report_skipped();
  return status == 0 && has_skipped ? kMesonSkipStatus : status;
}
