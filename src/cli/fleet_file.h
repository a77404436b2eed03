#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "pssp/management.h"

// The file that `pssp admin import` reads: JSON Lines, or CSV with a row of headings.
namespace pssp::cli {

inline constexpr size_t kMaxFleetSize = 100'000;
// A check stops once it has found this many, which are as many as anybody reads.
inline constexpr size_t kMaxFleetProblems = 20;

struct FleetOptions {
  std::string kind{};  // For the rows that have none.
  std::vector<std::string> ignored_columns{};
};

struct FleetMember {
  std::string place;  // Such as "row 7" or "line 7".
  ProvisionRequest request;
};

struct Fleet {
  std::vector<FleetMember> members;
  std::vector<std::string> problems;  // Each begins with its place.
};

// Makes the checks that need no broker. `text` is UTF-8. Throws a Failure if it cannot get as far as the
// rows.
Fleet parse_fleet(std::string_view text, const FleetOptions& options);

}  // namespace pssp::cli
