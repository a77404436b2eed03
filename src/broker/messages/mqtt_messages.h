#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

// The commands and events that only an MQTT connection has. They travel with those of core_messages.h.
//
// What MQTT calls a session outlives its connection, and is an *MQTT session* here. The persistence thread
// owns it, with its subscriptions, its packet IDs in both directions, and its will.
namespace pssp::messages {

// When a subscription gets the retained values, numbered as in MQTT 5.0.
enum class RetainHandling : uint8_t { always = 0, if_new = 1, never = 2 };

// One Topic Filter of a SUBSCRIBE, which is valid and authorized.
struct MqttSubscription {
  // The core's choice, above every earlier one of the connection. Naming the ID of a subscription that exists
  // changes that one's options.
  uint32_t id = 0;
  std::string text;         // As the client wrote it, with any `$share/group/`. UNSUBSCRIBE names it so.
  std::string filter;       // Without that prefix.
  std::string share_group;  // The granted group. Empty for broadcast.
  uint8_t qos = 0;          // As granted, so 1 in a group.
  bool no_local = false;
  bool retain_as_published = false;
  RetainHandling retain_handling = RetainHandling::always;
  uint32_t identifier = 0;  // The Subscription Identifier. 0 for none.
};

// ---- Core to persistence

// The connection's first command, which is answered by MqttBegun. No other event precedes that, and the core
// sends nothing meanwhile but SessionEnded.
struct MqttBegin {};

// Answered by one MqttSubscribed.
struct MqttSubscribe {
  std::unique_ptr<std::vector<MqttSubscription>> subscriptions;
};

// The subscriptions that one UNSUBSCRIBE names and that exist. Answered by one MqttUnsubscribed.
struct MqttUnsubscribe {
  std::unique_ptr<std::vector<uint32_t>> ids;
};

// The client's answer to a delivery or to a PUBREL. Any packet ID may be named.
struct MqttAnswer {
  enum class Kind : uint8_t {
    puback,
    pubrec,
    pubcomp,
    unsendable,  // The core's own, for a delivery with a packet ID that this client cannot be sent.
  };

  Kind kind;
  uint8_t reason_code;  // From 0x80 on, it refuses the message for good.
  uint16_t packet_id;
};

// The client's DISCONNECT. It comes just before SessionEnded. Without it, the will is published.
struct MqttDisconnect {
  bool keeps_will;  // Any reason code but 0x00.
  // The core has refused one that rises from 0. The persistence thread cuts it to unused_cursor_seconds.
  std::optional<uint32_t> session_expiry_seconds;
};

// ---- Persistence to core

// The connection has its MQTT session: any older connection has been released, a will that this made due is
// stored, and the new will is on disk. The core routes the subscriptions and sends CONNACK. What it is sent
// from here on must follow that CONNACK.
struct MqttBegun {
  bool is_session_present;
  // Those that were resumed, with IDs from 1 up. Never null.
  std::unique_ptr<std::vector<MqttSubscription>> subscriptions;
};

// The subscriptions are on disk, apart from those that met a limit or a full disk, which do not exist. These
// events keep the order of their commands, and the subscriptions' deliveries follow them.
struct MqttSubscribed {
  std::unique_ptr<std::vector<uint32_t>> refused_ids;  // Null if there are none.
};

// No delivery for those subscriptions follows it. The client's answers to earlier ones are still passed on.
struct MqttUnsubscribed {};

// The core sends PUBREL.
struct MqttRelease {
  uint16_t packet_id;
  bool is_known;
};

// The answer to a queued PUBREL, which takes that out of the window of publishes. The core sends PUBCOMP.
struct MqttCompleted {
  uint16_t packet_id;
  bool was_known;
};

// How a delivery to an MQTT connection goes out.
struct MqttStamp {
  uint32_t expiry_seconds = 0;  // What is left. 0 for none.
  uint16_t packet_id = 0;       // 0 at QoS 0.
  uint8_t qos = 0;
  bool retain : 1 = false;
  bool dup : 1 = false;
};

}  // namespace pssp::messages
