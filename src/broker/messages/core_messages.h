#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "broker/messages/mqtt_messages.h"
#include "common/base/byte_buffer.h"
#include "common/wire/frame.h"
#include "common/wire/requests.h"

// What a network core and the persistence thread say to each other. Each sends at most a few batches a turn.
namespace pssp::messages {

// Given by the control thread and never reused, so a late message cannot reach a session that came after.
// It is the protocol's connectionId.
using SessionId = uint64_t;

// ---- Core to persistence: publishes

// Whether a publish may be stored, and if not, why. The core passes on the publishes that it has refused,
// since only the persistence thread knows whether one is to be answered (after storage_full it is not).
enum class Verdict : uint8_t {
  permitted,
  // Found by the core:
  invalid_topic,
  not_authorized,
  reserved_header,
  // Found by the persistence thread:
  too_many_topics,
  too_many_topics_for_device,
  retained_full,  // Its value would exceed retention.retained_max_bytes.
  disk_full,
  log_full,  // retention.max_bytes is reached, and a group is owed the oldest messages.
};

enum class PublishKind : uint8_t {
  stored,       // QoS 1.
  stored_once,  // MQTT's QoS 2. While its packet ID is not released, a repeat is acknowledged and not stored.
  // QoS 0 that sets a retained value, or that must stay in order with one that did. It is not logged, and the
  // persistence thread sends it to the subscriptions. Its verdict is `permitted`.
  live,
  release,  // MQTT's PUBREL, which has no content.
};

struct QueuedPublish {
  SessionId session;
  uint64_t publish_id;  // 0 for `live` and `release`.
  uint32_t expiry_seconds;
  uint32_t content_bytes;  // 0 unless permitted.
  Verdict verdict;
  bool has_headers;
  bool retain = false;  // It becomes its topic's retained value, or with an empty payload clears that.
  PublishKind kind = PublishKind::stored;
  uint16_t packet_id = 0;  // For `stored_once` and `release`.
};

// A core starts a new batch once one holds this much.
inline constexpr size_t kPublishBatchBytes = 256 * kKiB;

struct PublishBatch {
  std::vector<QueuedPublish> publishes;  // In the order of each session's publishing.
  ByteBuffer contents;                   // Their wire::Content::encoded, end to end.
};

// ---- Core to persistence: commands. They have a pipe of their own, so they never wait behind publishes.

// A SUBSCRIBE, of either QoS, that parsed and is authorized. It is answered by Subscribed or Refused.
// With `retained`, the values and RetainedEnd follow, and only then its other deliveries.
struct Subscribe {
  std::unique_ptr<wire::Subscribe> request;  // With share_group set to the granted group.
};

// Always answered by Unsubscribed, whether or not the subscription exists.
struct Unsubscribe {
  uint32_t subscription_id;
  bool drain;
  bool forget;
};

// MSGACK, MSGNACK and MSGWAIT. The core has checked that they name no subscription or delivery above any so
// far.
struct Ack {
  uint32_t subscription_id;
  uint32_t count;
  uint64_t first_delivery_id;
};
struct Nack {
  uint32_t subscription_id;
  uint32_t delay_ms;
  uint64_t delivery_id;
  bool attempted;
  // The message is not tried again: it is settled, and in a group it becomes a dead letter at once.
  bool is_final = false;
  std::unique_ptr<std::string> reason;  // The worker's own text, for the dead letter. Null for none.
};
struct Wait {
  uint32_t subscription_id;
  uint64_t delivery_id;
};

// A session gets QoS 1 deliveries while less than this of their cost is waiting to be sent, which bounds what
// a subscriber that never reads can hold, whatever window it asked for.
inline constexpr size_t kDeliveryCreditBytes = 2 * kMiB;

// Gives back Deliveries::cost_bytes that the socket has taken. A core may hold back up to a quarter of the
// credit to save messages, and more while the memory budget is spent.
struct Credit {
  uint64_t bytes;
};

// The core stopped, or resumed, reading the socket. Ack timers pause meanwhile.
struct ReadingPaused {
  bool paused;
};

// A data-plane REQUEST. It is answered by Response.
struct Request {
  std::unique_ptr<wire::Request> request;
};

// The last command of every admitted session. Its subscriptions end at once.
struct SessionEnded {
  uint64_t publishes;       // How many it has queued in all. Released waits for them, parked or not.
  bool clean;               // DISCONNECT, or the broker's own doing: no attempt is charged.
  std::string_view reason;  // Static text, for presence.
};

struct Command {
  SessionId session;
  std::variant<Ack, Nack, Wait, Credit, ReadingPaused, Subscribe, Unsubscribe, Request, SessionEnded,
               MqttBegin, MqttSubscribe, MqttUnsubscribe, MqttAnswer, MqttDisconnect>
      action;
};

using CommandBatch = std::vector<Command>;

// ---- Persistence to core. Events say what happened, and the core words them in its client's protocol.

// Each publish is answered by exactly one event, through CoreLink::answers. That takes it out of the
// session's window of unacknowledged publishes. Those at QoS 1 and 2 get one of the next four, in the order
// of publishing. Outside that order, a `live` one gets PublishDiscarded once it has been sent on, or
// PublishRefused, and a `release` gets MqttCompleted or PublishDiscarded.

struct Receipt {
  uint64_t publish_id;
  uint64_t sequence;  // 0 for a resend that was stored before.
};

// These publishes are on disk. They are a range of EventBatch::receipts.
struct PublishesStored {
  uint32_t first;
  uint32_t count;
  uint64_t content_bytes;
};

struct PublishRefused {
  uint64_t publish_id;
  uint32_t content_bytes;
  uint32_t limit;  // The configured limit that it met, where the verdict has one.
  Verdict verdict;
};

// The client hears nothing of this publish: it follows a refusal for lack of room, or its session is cut.
struct PublishDiscarded {
  uint32_t content_bytes;
};

// The publishId did not rise. That breaks the protocol, and the core ends the session.
struct PublishOutOfOrder {
  uint32_t content_bytes;
};

struct Delivery {
  // delivery_id is 0 for a message at QoS 0. That one costs no credit, and the core drops and counts it like
  // any other QoS 0 message when the subscriber is slow. But a retained value that answers a SUBSCRIBE, which
  // the stamp marks, always costs credit and is never dropped.
  wire::DeliveryStamp stamp;
  std::string_view content;  // Kept alive by EventBatch::owners.
  bool has_headers;
  uint32_t owner = 0;  // Which of EventBatch::owners holds the content.
  MqttStamp mqtt;      // Only for an MQTT connection.
};

// A range of EventBatch::deliveries.
struct Deliveries {
  uint32_t subscription_id;
  uint32_t first;
  uint32_t count;
  uint64_t cost_bytes;
};

// The subscription's cursor lost messages that it was owed.
struct Gap {
  enum class Reason : uint8_t { retention, damaged, erased };

  uint32_t subscription_id;
  Reason reason;
  uint64_t messages;
  uint64_t through_offset;
};

// The persistence thread had no room to keep a QoS 0 message for the subscription. The core counts it with
// its own drops.
struct Dropped {
  uint32_t subscription_id;
};

struct JoinedGroup {
  std::string name;
  std::chrono::seconds ack_timeout;
};

// The subscription's cursor is on disk. Its deliveries and gaps follow this event.
struct Subscribed {
  uint32_t subscription_id;
  uint8_t qos;
  bool resumed;                          // The cursor existed already.
  std::unique_ptr<JoinedGroup> group;    // Null for a broadcast subscription.
  std::optional<uint64_t> until_offset;  // The last offset that `until` asks for.
};

// The subscription has been sent every retained value that it asked for.
struct RetainedEnd {
  uint32_t subscription_id;
};

// The subscription has been sent everything before its `until`.
struct UntilReached {
  uint32_t subscription_id;
};

// The subscription does not exist, or no longer: a limit, a full disk, a takeover, a deleted cursor. After a
// takeover it follows a Subscribed.
struct Refused {
  uint32_t subscription_id;
  std::unique_ptr<wire::Error> error;
};

// One for each Unsubscribe. The subscription has ended, and the core sends UNSUBACK.
struct Unsubscribed {
  uint32_t subscription_id;
};

struct Response {
  int64_t request_id;
  std::unique_ptr<wire::Outcome> outcome;
};

// The answer to SessionEnded, after the answers to all of the session's publishes. Nothing follows it.
struct Released {};

struct Event {
  SessionId session;
  std::variant<Deliveries, PublishesStored, PublishRefused, PublishDiscarded, PublishOutOfOrder, Gap, Dropped,
               Subscribed, Refused, Unsubscribed, Response, Released, RetainedEnd, UntilReached, MqttBegun,
               MqttSubscribed, MqttUnsubscribed, MqttRelease, MqttCompleted>
      what;
};

struct EventBatch {
  std::vector<Event> events;
  std::vector<Delivery> deliveries;
  std::vector<Receipt> receipts;
  // Rows of the log, and retained values. A send queue that refers to a delivery's content keeps its owner.
  std::vector<std::shared_ptr<const void>> owners;
};

}  // namespace pssp::messages
