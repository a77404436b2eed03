#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "broker/persistence/store/database.h"
#include "broker/persistence/store/notes.h"

namespace pssp::store {

struct CursorKey {
  static constexpr int64_t kGroup = 0;  // A group's cursor has this in place of a principal.

  int64_t principal = kGroup;
  std::string filter;
  std::string name;  // The worker ID or the group. Empty while the cursor waits for its device.

  // The cursor that a device's grant holds until the device's first subscription adopts it.
  static CursorKey waiting_for_device(int64_t principal, std::string filter) {
    return {principal, std::move(filter), ""};
  }

  bool is_waiting_for_device() const { return name.empty(); }
  bool is_group() const { return principal == kGroup; }
  auto operator<=>(const CursorKey&) const = default;
};

// Messages that a cursor lost, and that no subscriber has yet confirmed hearing of.
struct Gap {
  uint64_t messages = 0;
  Offset through = 0;
  bool is_damage = false;  // Some were lost to damage, not to retention.
  uint64_t erased = 0;     // Apart from `messages`.
  Offset erased_through = 0;

  bool empty() const { return messages == 0 && erased == 0; }
  void add(const Gap& other) {
    messages += other.messages;
    through = std::max(through, other.through);
    is_damage |= other.is_damage;
    erased += other.erased;
    erased_through = std::max(erased_through, other.erased_through);
  }
};

// What is known of a message whose member died or timed out. Where attempts are limited, it is retried alone.
enum class Suspicion : uint8_t {
  none,
  unproven,  // Other deliveries were out beside it, so it may be innocent, and is no dead letter yet.
  failed_alone,
};

// A cursor is owed every matching message from `next` on, those in `unsettled`, and for each of `lanes` its
// topic's messages from that lane's `next` on. The rest are settled.
struct Progress {
  struct Unsettled {
    Posting posting;
    uint16_t failed_attempts = 0;
    bool was_sent = false;
    Suspicion suspicion = Suspicion::none;
  };
  struct Lane {
    TopicId topic = 0;
    Offset next = 0;
  };

  Offset next = 1;
  Offset sent_before = 0;            // What is owed from `next` up to here has been sent before.
  std::vector<Unsettled> unsettled;  // In offset order.
  std::vector<Lane> lanes;
  Gap gap;
  // Stretches of the log in which the cursor is owed nothing, whatever `next` and the lanes say. Retention
  // took them from it, while it kept older messages that were carried over. In offset order.
  std::vector<OffsetRange> forfeited;
  // When the cursor was created or last moved. What had lapsed by then is no loss of its own. It is not
  // saved, since the age limits may be others after a restart.
  uint64_t placed_unix_ms = 0;

  // Takes out the messages that have become dead letters. Returns whether it had any.
  bool settle(const DeadLetterNote& note);
};

struct SavedCursor {
  CursorId id = 0;
  CursorKey key;
  uint64_t idle_since_unix_ms = 0;  // 0 while it is in use.
  Progress progress;
};

class CursorTable {
 public:
  explicit CursorTable(Database& database) : database_(database) {}

  // Throws Damage.
  void for_each(const std::function<void(SavedCursor)>& visit);
  // The highest that was ever written.
  CursorId last_id();

  // Inside a transaction.
  void write(const SavedCursor& cursor);
  void erase(CursorId id);
  void settle(const DeadLetterNote& note);

  // Null if it is damaged.
  static std::optional<Progress> parse_progress(CursorId id, std::string_view blob);

 private:
  Database& database_;
};

}  // namespace pssp::store
