#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cli/sender.h"

namespace pssp::cli {

struct PubFlags {
  SenderFlags sender;
  std::string topic;
  std::optional<std::string> message;
  std::string file;  // "-" for standard input.
  bool lines = false;
  int qos = 1;
  std::vector<std::string> headers;  // NAME=VALUE
  uint32_t expiry_seconds = 0;
  uint64_t publish_id = 0;  // Of the first message; 0 to leave the numbering to the client.
  bool retain = false;
  bool json = false;
};

// Returns once the broker has confirmed every message, or the spool has it and the broker is away.
void pub(const PubFlags& flags);

// Returns once the broker has confirmed every message of the spool.
void flush_spool(const SenderFlags& flags);

}  // namespace pssp::cli
