#pragma once

#include <absl/container/btree_map.h>
#include <absl/container/flat_hash_map.h>

#include "broker/persistence/mqtt/mqtt_subscriber.h"
#include "broker/persistence/mqtt/wills.h"

namespace pssp::persistence {

// The life of every MQTT session: which connection has it, when it ends, and what becomes of its will
// (docs/mqtt-sessions.md).
class MqttSessions {
 public:
  // `now` is the time of the turn, whichever that is. All of these outlive this.
  MqttSessions(const MqttParts& parts, retained::Relay& relay, const delivery::Settings& settings,
               const Now& now);

  // For a serving broker. Each session's connection counts as having ended now, unless it had before.
  void load();
  Wills& wills() { return wills_; }

  // ---- A connection's life, in this order

  // The connection that a new one would take over, or null.
  const MqttConnection* find_newest(int64_t principal, std::string_view client_identifier) const;
  std::optional<wire::Error> check(const auth::PackedPrincipal& principal,
                                   const messages::MqttAdmit& request);
  std::shared_ptr<MqttConnection> admit(delivery::Session& link, uint64_t credentials,
                                        const messages::MqttAdmit& request);

  void apply(MqttConnection& connection, const messages::MqttBegin& command, store::Budget& budget);
  void apply(MqttConnection& connection, const messages::MqttSubscribe& command, store::Budget& budget);
  void apply(MqttConnection& connection, const messages::MqttUnsubscribe& command, store::Budget& budget);
  void apply(MqttConnection& connection, const messages::MqttAnswer& command, store::Budget& budget);
  void apply(MqttConnection& connection, const messages::MqttDisconnect& command, store::Budget& budget);

  // When all its publishes have been answered, so that its will follows them.
  void release(MqttConnection& connection);

  // The principal has been deleted, with its rows and its cursors.
  void forget_principal(int64_t principal);

  // Lets connections begin, sessions expire and wills fall due.
  void step(store::Budget& budget);
  Instant next_deadline() const;

 private:
  using Key = std::pair<int64_t, std::string_view>;  // The principal, and the Client Identifier.

  MqttSession& find_or_add(int64_t principal, std::string client_identifier);
  void review_soon(MqttSession& session) { session.review.set({}); }
  void review(MqttSession& session, store::Budget& budget);
  void begin(MqttConnection& connection, store::Budget& budget);
  void end_state(MqttSession& session, store::Budget& budget);
  Instant expiry_of(const MqttSession& session) const;
  void set_counted(MqttSession& session, bool is_counted);

  const MqttParts parts_;
  const delivery::Settings& settings_;
  const Now& now_;
  MqttSubscriber subscriber_{parts_};
  io::TimerQueue<MqttSession*> reviews_;
  absl::btree_map<Key, std::unique_ptr<MqttSession>> by_key_;
  absl::flat_hash_map<int64_t, uint32_t> counted_by_principal_;
  Wills wills_;
};

}  // namespace pssp::persistence
