#pragma once

#include <deque>
#include <map>
#include <random>
#include <set>
#include <string>

#include "simulation/broker.h"

namespace pssp::test {

// What the log is known to hold, for the MQTT clients to be checked against.
struct MqttLedger {
  std::vector<std::string> payloads;  // By offset, from 1.
  std::set<std::string, std::less<>> stored;
  std::set<std::string> topics_with_values;
  // The wills that a DISCONNECT has discarded. A crash may undo that, and so empties this.
  std::set<std::string, std::less<>> discarded_wills;
  bool has_met_full_disk = false;
};

// What the MQTT clients went through, so that a test can tell that a run was no idle one.
struct MqttCoverage {
  uint64_t restarts = 0;
  uint64_t takeovers = 0;
  uint64_t repeats_recognised = 0;  // QoS 2 publishes that the broker had stored before.
  uint64_t resends_recognised = 0;  // QoS 2 deliveries that the client had been handed before.
  uint64_t values = 0;
  uint64_t wills = 0;
  uint64_t refused_as_full = 0;
};

// A client that keeps to the standard, with the part of a core that serves it and a network between them that
// delays packets, and loses them when the connection ends. It publishes under `m/`, subscribes to all of
// that, and throws a BrokenPromise when what it sees cannot be right.
class SimulatedMqttClient {
 public:
  struct Habits {
    std::string identifier;
    bool is_lasting = true;
    uint8_t subscription_qos = 2;
  };
  // All of these outlive the client.
  struct World {
    SimulatedBroker& broker;
    MqttLedger& ledger;
    MqttCoverage& coverage;
    std::mt19937_64& random;
  };

  SimulatedMqttClient(Habits habits, const World& world) : habits_(std::move(habits)), world_(world) {}

  bool is_connected() const { return link_.session != 0; }
  // It takes over its own connection, if it has one. `next_turn` runs until the login is answered.
  void connect(messages::SessionId session, const std::function<void()>& next_turn);
  void hang_up();
  void disconnect();
  // The broker is about to stop, or is gone.
  void end_for_stop();
  void on_broker_gone() { link_ = {}; }

  // Does nothing while all its packet IDs are in use.
  void publish();
  // Does nothing if it has a subscription, or has asked for one on this connection.
  void subscribe();
  void on_event(const messages::EventBatch& batch, const messages::Event& event);
  // Lets some of the packets that are on their way arrive, in both directions.
  void pass_packets();

  // Whether it has finished every exchange, and has been handed every message that it is owed.
  bool is_done() const;

 private:
  struct Outgoing {
    uint16_t packet_id;
    uint8_t qos;
    bool retain;
    std::string topic;
    std::string payload;
    bool is_released = false;
  };

  struct Incoming {
    messages::MqttStamp stamp;
    store::Offset offset;  // 0 for a retained value.
    std::string topic;
    std::string payload;
  };

  // What lasts for one connection.
  struct Link {
    messages::SessionId session = 0;
    uint16_t window = 0;
    std::string will;
    bool is_greeted = false;
    bool has_subscribed = false;
    uint64_t publishes = 0;
    std::set<uint16_t> unanswered;  // Deliveries that take a place in the window.
    std::deque<std::function<void()>> to_broker;
    std::deque<std::function<void()>> to_client;
  };

  uint64_t below(uint64_t bound) const { return world_.random() % bound; }
  void end(std::string_view reason, bool is_clean);
  void send(const Outgoing& message);
  void answer(messages::MqttAnswer::Kind kind, uint16_t packet_id);
  std::deque<Outgoing>::iterator find_outgoing(uint16_t packet_id);
  void on_connack(bool is_session_present, bool has_subscription);
  void on_stored(uint16_t packet_id);
  void on_publish(const Incoming& message);
  void hand_over(const Incoming& message);

  Habits habits_;
  World world_;
  Link link_;
  uint64_t last_number_ = 0;
  std::string due_will_;  // Of the last connection that got its CONNACK, unless that said DISCONNECT.

  // ---- The client's side of the session

  bool has_session_ = false;
  std::deque<Outgoing> outgoing_;
  std::map<uint16_t, std::string> unreleased_;  // The payloads of QoS 2 deliveries that await their PUBREL.
  int subscribes_sent_ = 0;
  std::optional<store::Offset> owed_from_;  // Set by SUBACK.
  std::set<store::Offset> handed_;
  std::set<std::string> handed_values_;
  std::set<std::string> owed_topics_;  // They had a value at the SUBSCRIBE, and nothing of theirs has come.
};

}  // namespace pssp::test
