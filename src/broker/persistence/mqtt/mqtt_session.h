#pragma once

#include <absl/container/btree_map.h>
#include <absl/container/btree_set.h>
#include <absl/container/inlined_vector.h>

#include <optional>
#include <string>

#include "broker/messages/mqtt_messages.h"
#include "broker/persistence/mqtt/sent_ids.h"
#include "common/io/timer_queue.h"

namespace pssp::persistence {

class MqttConnection;

// What MQTT calls a session: the state of one Client Identifier of one principal, which may outlive its
// connections (docs/mqtt-sessions.md). A *lasting* one has a row. A *passing* one lives in memory, until its
// connection has ended and its will has been published.
struct MqttSession {
  struct Subscription {
    messages::MqttSubscription options;
    // Set while it has not been sent all the retained values that it starts with. It is the topic of the last
    // that went out at QoS 2, since a walk that starts again must not send those twice.
    std::optional<std::string> walked_to;
    bool is_resumed = false;  // Its walk, if it has one, repeats that of an earlier connection.

    bool has_own_cursor() const { return options.qos > 0 && options.share_group.empty(); }
  };

  // All that Clean Start discards.
  struct State {
    int64_t row = 0;  // 0 unless it is lasting. A row's ID is never reused.
    uint32_t expiry_seconds = 0;
    uint64_t ended_unix_ms = 0;  // 0 while it has a connection, or the broker stops.
    absl::btree_map<uint32_t, Subscription> subscriptions;  // By the ID that the last connection gave each.
    SentIds sent;
    // The packet IDs of the client's QoS 2 publishes that it has not released, each with its message's
    // offset.
    absl::btree_map<uint16_t, store::Offset> received;

    // ---- What the next save has to do

    bool is_unsaved = false;  // Something other than `sent` has changed.
    bool must_save_sent = false;
    bool are_subscriptions_unsaved = false;
    // These must be saved no later than `sent`. Otherwise a crash could leave an ID whose message its cursor
    // has never sent, or a released one whose message it is still owed, and either would double that message.
    absl::btree_set<store::CursorId> cursors_to_save;
  };

  MqttSession(int64_t principal, std::string client_identifier, io::TimerQueue<MqttSession*>& reviews)
      : principal(principal), client_identifier(std::move(client_identifier)), review(reviews, this) {}

  bool is_lasting() const { return state.row != 0; }

  const int64_t principal;
  const std::string client_identifier;
  State state;
  // Oldest first. Only the first can have begun, and all but the last have been taken over.
  absl::InlinedVector<MqttConnection*, 1> connections;
  int64_t will = 0;                // Its ID in Wills, until it has been published or cancelled.
  bool is_counted = false;         // Towards limits.sessions_per_principal.
  io::Timer<MqttSession*> review;  // When MqttSessions next has to look at it.
};

}  // namespace pssp::persistence
