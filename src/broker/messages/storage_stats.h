#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace pssp::messages {

// Counts of values by upper bound. The last count is of the values above every bound.
template <size_t Bounds>
struct Histogram {
  std::array<uint64_t, Bounds> bounds;
  std::array<uint64_t, Bounds + 1> counts{};
  uint64_t sum = 0;

  void record(uint64_t value) {
    size_t bucket = 0;
    while (bucket < Bounds && value > bounds[bucket]) ++bucket;
    ++counts[bucket];
    sum += value;
  }
};

struct GroupStats {
  std::string share_group;
  std::string filter;
  uint64_t members = 0;
  uint64_t inflight = 0;
  uint64_t backlog = 0;                 // Unacknowledged messages, those in flight included.
  uint64_t oldest_unacked_unix_ms = 0;  // 0 without a backlog.
  uint64_t dead_letters = 0;            // Of this filter, that wait to be retried or dropped.
  uint64_t lost = 0;                    // Since the start: owed messages that a gap reported.
  std::string dispatch;
};

// The persistence thread's figures. It sends them about once a second, so that a scrape never waits for a
// sync.
struct StorageStats {
  uint64_t bytes = 0;
  uint64_t topics = 0;
  uint64_t cursors = 0;
  bool full = false;
  uint64_t dead_letters = 0;  // That wait to be retried or dropped.
  uint64_t dead_letter_bytes = 0;
  uint64_t retained_values = 0;
  uint64_t retained_bytes = 0;
  uint64_t erasures_pending = 0;     // Their bytes may still be in a file.
  uint64_t last_backup_unix_ms = 0;  // When the last good one was finished. 0 if none is known.

  // Totals since the start.
  uint64_t messages_stored = 0;
  uint64_t publishes_refused_full = 0;
  uint64_t topics_refused = 0;  // Publishes that met limits.max_topics or limits.max_topics_per_device.
  uint64_t duplicates = 0;
  uint64_t delivered = 0;
  uint64_t redelivered = 0;
  uint64_t acknowledged = 0;
  uint64_t expired = 0;
  uint64_t dead_lettered = 0;
  uint64_t lost_to_retention = 0;  // Once for each cursor that was owed the message.
  uint64_t lost_to_damage = 0;
  uint64_t lost_to_erasure = 0;
  uint64_t rejected = 0;  // Deliveries that an MQTT client refused for good, or could not be sent.
  uint64_t dead_letters_given_up = 0;  // To their age or a limit, before anybody had dealt with them.
  uint64_t backups_failed = 0;
  uint64_t commits = 0;
  uint64_t busy_microseconds = 0;
  Histogram<10> commit_microseconds{{100, 250, 500, 1000, 2500, 5000, 10'000, 50'000, 250'000, 1'000'000}};
  Histogram<8> commit_messages{{1, 4, 16, 64, 256, 1024, 4096, 16'384}};

  std::vector<GroupStats> groups;
};

}  // namespace pssp::messages
