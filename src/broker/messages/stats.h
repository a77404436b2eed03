#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "broker/messages/core_messages.h"
#include "common/base/clock.h"

namespace pssp::messages {

// Totals since the start, in plain integers that only the core touches.
struct Counters {
  uint64_t messages_in = 0;   // PUBLISH frames.
  uint64_t messages_out = 0;  // MESSAGE frames.
  uint64_t bytes_in = 0;      // As on the sockets, so after sealing.
  uint64_t bytes_out = 0;
  uint64_t dropped = 0;    // QoS 0 messages, once for each subscription that missed one.
  uint64_t refused = 0;    // Publishes with a bad topic or header, or without permission.
  uint64_t forwarded = 0;  // QoS 0 messages passed to another core.
  uint64_t pauses = 0;     // Times that a socket was no longer read.
  uint64_t throttles = 0;  // Times that a PUBLISH had to wait for its principal's rate limit.
};

struct SlowSubscriber {
  SessionId session;
  uint64_t queued_bytes;
  uint64_t dropped;
};

inline constexpr size_t kSlowestReported = 10;

// What one principal published on one core since that core's last report, at either QoS.
struct PublisherStats {
  std::string client_id;
  uint64_t messages = 0;
  uint64_t bytes = 0;      // Of whole PUBLISH frames.
  bool throttled = false;  // Its rate limit held it back in that time.
};

inline constexpr size_t kPublishersReported = 10;

// The last publish or subscription that a principal was refused on one core.
struct Refusal {
  int64_t principal_id = 0;
  std::string client_id;
  Instant at;
  std::string code;     // A PSSP error code, whatever the client's protocol.
  std::string message;  // Why.
  std::string subject;  // The topic or filter, if known. It is the client's text, of up to 512 bytes.
};

// What a core reports to the control thread once a second.
struct CoreStats {
  Counters totals;
  uint64_t busy_microseconds = 0;  // The core's CPU time since the start.
  uint64_t connections = 0;
  uint64_t paused_connections = 0;
  // The depths of the pipes, in batches.
  uint64_t command_queue_depth = 0;
  uint64_t publish_queue_depth = 0;
  uint64_t event_queue_depth = 0;
  uint64_t mesh_queue_depth = 0;        // From all other cores.
  std::vector<SlowSubscriber> slowest;  // Those with most queued first.

  // The rest covers the time since the last report, which is about a second.
  uint64_t interval_microseconds = 0;
  uint64_t throttled_principals = 0;      // All of them, not only those named below.
  std::vector<PublisherStats> busiest;    // Those with most messages first.
  std::vector<PublisherStats> throttled;  // In the same order.
  std::vector<Refusal> refusals;          // At most one for each principal.
};

}  // namespace pssp::messages
