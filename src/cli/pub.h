#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace pssp::cli {

struct PubFlags {
  std::string profile;
  std::string topic;
  std::optional<std::string> message;
  std::string file;  // "-" for standard input.
  bool lines = false;
  int qos = 1;
  std::vector<std::string> headers;  // NAME=VALUE
  uint32_t expiry_seconds = 0;
  uint32_t timeout_seconds = 30;  // 0 for none.
  bool json = false;
};

// Returns once the broker has confirmed every message.
void pub(const PubFlags& flags);

}  // namespace pssp::cli
