#pragma once

#include <memory>
#include <optional>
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

// The core's finding. A refused publish is passed on too, since only the persistence thread knows whether it
// is to be answered (after storage_full it is not) and whether its ID rises.
enum class Verdict : uint8_t { permitted, invalid_topic, not_authorized, reserved_header };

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

// The core has checked that these three name no subscription or delivery above any so far.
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
  uint64_t publishes;       // How many it put in batches, so that Released can wait for them.
  bool clean;               // DISCONNECT, or the broker's own doing: no attempt is charged.
  std::string_view reason;  // Static text, for presence.
};

struct Command {
  SessionId session;
  std::variant<Ack, Nack, Wait, Credit, ReadingPaused, Subscribe, Unsubscribe, Request, SessionEnded> action;
};

using CommandBatch = std::vector<Command>;

// ---- Persistence to core

// Frames to send as they are: PUBACK, non-fatal ERROR, GAP. A range of EventBatch::frames.
struct Frames {
  uint32_t first;
  uint32_t bytes;
};

// These left the session's window of unacknowledged publishes, whatever became of them.
struct PublishesSettled {
  uint32_t count;
  uint64_t content_bytes;
};

struct Delivery {
  // delivery_id is 0 for a stored message on its way to a QoS 0 subscription. That one costs no credit, and
  // the core drops and counts it like any other QoS 0 message when the subscriber is slow.
  wire::DeliveryStamp stamp;
  std::string_view content;  // Kept alive by EventBatch::owners.
  bool has_headers;
};

// A range of EventBatch::deliveries.
struct Deliveries {
  uint32_t subscription_id;
  uint32_t first;
  uint32_t count;
  uint64_t cost_bytes;
};

// The cursor is on disk. `suback` is the frame; the subscription's deliveries and GAPs follow it.
struct Subscribed {
  uint32_t subscription_id;
  Frames suback;
};

// The subscription does not exist, or no longer: a limit, a full disk, a takeover, a deleted cursor.
// `error` is the non-fatal ERROR frame. After a takeover it follows a Subscribed.
struct Refused {
  uint32_t subscription_id;
  Frames error;
};

// One for each Unsubscribe. The subscription has ended, and the core sends UNSUBACK.
struct Unsubscribed {
  uint32_t subscription_id;
};

struct Response {
  Frames response;
};

// The session broke the protocol, and the core ends it with this fatal error.
struct Violation {
  std::unique_ptr<wire::Error> error;
};

// The answer to SessionEnded, after the answers to all of the session's publishes. Nothing follows it.
struct Released {};

struct Event {
  SessionId session;
  std::variant<Deliveries, Frames, PublishesSettled, Subscribed, Refused, Unsubscribed, Response, Violation,
               Released>
      what;
};

struct EventBatch {
  std::vector<Event> events;
  std::vector<Delivery> deliveries;
  ByteBuffer frames;
  // The log's rows. Deliveries share them, so the core frees the batch as soon as it has sealed or queued
  // them.
  std::vector<std::shared_ptr<const void>> owners;

  std::string_view view(Frames range) const { return frames.view().substr(range.first, range.bytes); }
};

}  // namespace pssp::messages
