#pragma once

#include <map>
#include <string>
#include <string_view>

#include "common/base/log.h"

namespace pssp::control {

// Where a connection was when it ended.
namespace stage {
inline constexpr std::string_view kLogin = "login";
inline constexpr std::string_view kSession = "session";
inline constexpr std::string_view kManagement = "management";
inline constexpr std::string_view kMetrics = "metrics";
}  // namespace stage

// A reason for an ending. The others are in messages::reason, or are the codes of fatal errors.
inline constexpr std::string_view kBadHandshake = "bad_handshake";

// Counts and logs the end of every connection. Each reason has its own rate limit, so a flood of one kind
// hides no other.
class Endings {
 public:
  struct Tally {
    uint64_t count = 0;
    log::RateLimited log;
  };
  // By stage and reason.
  using Tallies = std::map<std::pair<std::string_view, std::string>, Tally>;

  Endings();

  // `reason` becomes a metric's label, so it is never a client's text. `who` has fields for the log.
  void record(Instant now, std::string_view stage, std::string_view reason, std::string_view detail,
              const json::Object& who);

  const Tallies& tallies() const { return tallies_; }

 private:
  Tallies tallies_;
};

}  // namespace pssp::control
