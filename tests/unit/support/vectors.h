// Test vectors. The paths are relative, so tests run from the top of the checkout.
#pragma once

#include <doctest/doctest.h>

#include <string>

#include "common/base/json.h"

namespace pssp::test {

// The worked examples of docs/protocol.md, from tests/vectors.
json::Object protocol_vectors();

// Other people's vectors are in ../shared/vectors, or wherever PSSP_VECTORS says, and may be absent. A test
// that reads them is declared as `TEST_CASE("..." * test::needs_public_vectors("pairing"))`.
doctest::skip needs_public_vectors(const std::string& folder);
std::string read_public_vectors(const std::string& name);

}  // namespace pssp::test
