#pragma once

#include <absl/container/btree_map.h>

#include <optional>
#include <tuple>

#include "broker/persistence/store/types.h"
#include "common/base/byte_buffer.h"

namespace pssp::persistence {

// What a packet ID was given to.
struct SentMessage {
  store::CursorId cursor = 0;
  store::Offset offset = 0;
  bool is_value = false;  // It went out as a retained value, and is not what the cursor is owed.

  auto operator<=>(const SentMessage&) const = default;
};

// The packet IDs that an MQTT session has given to deliveries, and that its client has not yet finished with.
// It outlives the connection, so that a message which is sent again has the ID that it had.
class SentIds {
 public:
  enum class Stage : uint8_t { awaiting_puback, awaiting_pubrec, awaiting_pubcomp };

  using Message = SentMessage;

  struct Entry {
    Message message;
    Stage stage = Stage::awaiting_puback;
    // It is a group's, and goes back to the group when the connection ends.
    bool is_shared = false;
    // It has been sent on this connection, and so has a place in the window.
    bool is_out = false;
    // What the Exchange knows it by. 0 for a value, and once its subscription has ended.
    uint32_t subscription_id = 0;
    uint64_t delivery_id = 0;
    uint64_t release_number = 0;  // Orders the PUBRELs, which must be sent again as their PUBRECs came.
  };

  bool empty() const { return entries_.empty(); }
  size_t size() const { return entries_.size(); }
  size_t out() const { return out_; }
  bool has_free_id() const { return entries_.size() < UINT16_MAX; }
  Entry* find(uint16_t id);

  // The ID of a message that went out on an earlier connection, and has not been sent on this one.
  std::optional<uint16_t> find_unsent(const Message& message) const;
  bool has_unsent_values(store::CursorId cursor) const;
  // In the order of their cursors and offsets.
  std::vector<uint16_t> unsent_ids() const;
  // Those that await PUBCOMP, in the order in which they began to.
  std::vector<uint16_t> released_ids() const;

  // Returns the next ID that is not in use, of which there must be one. The entry is not out yet.
  uint16_t add(const Entry& entry);
  void mark_out(uint16_t id);
  void release(uint16_t id);
  void erase(uint16_t id);
  void detach_subscription(uint32_t subscription_id);
  void on_connection_ended();

  // Whether the saved form would be misleading by now. One whose count lags a little is not.
  bool needs_saving() const;
  void write(ByteBuffer& out) const;
  void note_saved();
  // The count leaps, since IDs may have been given after it was saved, and a client may still answer those.
  static SentIds read(ByteReader& reader);

 private:
  void unlist(uint16_t id, const Entry& entry);

  absl::btree_map<uint16_t, Entry> entries_;
  absl::btree_map<Message, uint16_t> unsent_;
  size_t out_ = 0;
  uint16_t last_id_ = 0;
  uint64_t releases_ = 0;
  uint32_t given_since_save_ = 0;
  bool was_saved_empty_ = true;
};

}  // namespace pssp::persistence
