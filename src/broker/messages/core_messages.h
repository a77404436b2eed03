#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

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
  disk_full,
  log_full,  // retention.max_bytes is reached, and a group is owed the oldest messages.
};

struct QueuedPublish {
  SessionId session;
  uint64_t publish_id;
  uint32_t expiry_seconds;
  uint32_t content_bytes;  // 0 unless permitted.
  Verdict verdict;
  bool has_headers;
};

// A core starts a new batch once one holds this much.
inline constexpr size_t kPublishBatchBytes = 256 * kKiB;

struct PublishBatch {
  std::vector<QueuedPublish> publishes;  // Every QoS 1 PUBLISH that parsed, in order.
  ByteBuffer contents;                   // Their wire::Content::encoded, end to end.
};

// ---- Core to persistence: commands. They have a pipe of their own, so they never wait behind publishes.

// A SUBSCRIBE, of either QoS, that parsed and is authorized. It is answered by Subscribed or Refused.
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
  std::variant<Ack, Nack, Wait, Credit, ReadingPaused, Subscribe, Unsubscribe, Request, SessionEnded> action;
};

using CommandBatch = std::vector<Command>;

// ---- Persistence to core. Events say what happened, and the core words them in its client's protocol.

// Each publish is answered by exactly one of the next four events, in the order of publishing, through
// CoreLink::answers. That takes it out of the session's window of unacknowledged publishes.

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
  // delivery_id is 0 for a stored message on its way to a QoS 0 subscription. That one costs no credit, and
  // the core drops and counts it like any other QoS 0 message when the subscriber is slow.
  wire::DeliveryStamp stamp;
  std::string_view content;  // Kept alive by EventBatch::owners.
  bool has_headers;
  uint32_t owner = 0;  // Which of EventBatch::owners holds the content.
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
  enum class Reason : uint8_t { retention, damaged };

  uint32_t subscription_id;
  Reason reason;
  uint64_t messages;
  uint64_t through_offset;
};

struct JoinedGroup {
  std::string name;
  std::chrono::seconds ack_timeout;
};

// The subscription's cursor is on disk. Its deliveries and gaps follow this event.
struct Subscribed {
  uint32_t subscription_id;
  uint8_t qos;
  bool resumed;                        // The cursor existed already.
  std::unique_ptr<JoinedGroup> group;  // Null for a broadcast subscription.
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
  std::variant<Deliveries, PublishesStored, PublishRefused, PublishDiscarded, PublishOutOfOrder, Gap,
               Subscribed, Refused, Unsubscribed, Response, Released>
      what;
};

struct EventBatch {
  std::vector<Event> events;
  std::vector<Delivery> deliveries;
  std::vector<Receipt> receipts;
  // The log's rows. A send queue that keeps a reference to a delivery's content also keeps its row.
  std::vector<std::shared_ptr<const void>> owners;
};

}  // namespace pssp::messages
