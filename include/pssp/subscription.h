#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "pssp/error.h"

namespace pssp {

namespace client {
class Engine;
class Receiver;
class Subscriptions;
}  // namespace client

// In order. A name may repeat, and values are any bytes.
using Headers = std::vector<std::pair<std::string, std::string>>;

struct SubscriptionInfo {
  std::string share_group;  // Empty for broadcast.
  bool resumed = false;     // The cursor existed.
};

// A handle that any thread may use and copy. Dropping it does not unsubscribe.
// Called from a handler or a callback, drain() and unsubscribe() return without waiting.
class Subscription {
 public:
  // From the broker's latest confirmation.
  SubscriptionInfo info() const;

  // Stops new deliveries, handles those that have arrived, and ends. After `timeout` it unsubscribes.
  void drain(std::chrono::milliseconds timeout = std::chrono::seconds(30)) const;

  // Starts no further handler, waits for those that are running, and returns the rest to the broker.
  void unsubscribe() const;
  // The same, and deletes the broadcast cursor. Throws if the broker did not confirm that.
  void forget() const;

  // Blocks until it has ended. Throws the cause if that was not a call of yours: a takeover, a refusal
  // after a reconnect, or the client's failure.
  void wait() const;

 private:
  friend class Message;
  friend class client::Subscriptions;
  Subscription() = default;

  std::shared_ptr<client::Engine> engine_;
  std::shared_ptr<client::Receiver> receiver_;
};

// It may be copied, kept and settled from any thread.
class Message {
 public:
  std::string topic;
  std::string payload;
  Headers headers;
  int qos = 0;
  // The rest is set for QoS 1 only.
  uint64_t offset = 0;
  uint64_t sequence = 0;  // Per topic: with the topic, the key for recognising a repeat.
  std::chrono::system_clock::time_point stored_at;
  unsigned attempt = 0;
  bool redelivered = false;

  // At either QoS: it is one of the retained values with which the subscription began.
  bool retained = false;

  // These do nothing for QoS 0, or once the connection that brought the message is lost: the broker then
  // delivers it again. The first ack(), nack() or release() in a handler decides.
  void ack() const;
  // A failed attempt: it is delivered again after `delay` (an hour at most).
  void nack(std::chrono::milliseconds delay = {}) const;
  // A dead letter keeps the first 256 bytes of `reason`.
  void nack(std::chrono::milliseconds delay, std::string_view reason) const;
  // Hands it back untried, which does not count as an attempt.
  void release() const;
  // Restarts a group's acknowledgement timer. The library does that while a handler runs.
  void keep_working() const;

  const Subscription& subscription() const { return subscription_; }

 private:
  friend class client::Subscriptions;
  friend class client::Receiver;

  Subscription subscription_;
  uint32_t subscription_id_ = 0;
  uint64_t delivery_id_ = 0;
};

// Messages that this subscription will never get.
struct Gap {
  // The broker's "retention", "erased", "slow_consumer" or "damaged", or "not_resumed" when a reconnect found
  // no cursor.
  std::string reason;
  uint64_t messages = 0;  // 0 if unknown.
  std::optional<uint64_t> through_offset;
};

// Where a broadcast subscription starts. Any but resume() moves its cursor, once.
struct StartPosition {
  enum class Kind { resume, latest, earliest, offset, time };
  Kind kind = Kind::resume;
  uint64_t value = 0;

  static StartPosition resume() { return {}; }
  static StartPosition latest() { return {Kind::latest, 0}; }
  static StartPosition earliest() { return {Kind::earliest, 0}; }
  static StartPosition offset(uint64_t offset) { return {Kind::offset, offset}; }
  static StartPosition time(uint64_t unix_milliseconds) { return {Kind::time, unix_milliseconds}; }
};

// The last message that a subscription wants, inclusive.
struct EndPosition {
  enum class Kind { now, offset, time };
  Kind kind = Kind::now;
  uint64_t value = 0;

  static EndPosition now() { return {}; }
  static EndPosition offset(uint64_t offset) { return {Kind::offset, offset}; }
  static EndPosition time(uint64_t unix_milliseconds) { return {Kind::time, unix_milliseconds}; }
};

struct SubscribeOptions {
  int qos = 1;
  std::string worker_id{};    // Names the cursor, or the member of a group. Empty for the client ID.
  std::string share_group{};  // Needed only when the filter has several grants.
  StartPosition from{};
  bool earliest_if_new = false;  // Where resume() starts when there is no cursor.

  unsigned concurrency = 1;  // Handler threads, 1 to 1,024. With one, messages are handled in order.
  // Unacknowledged deliveries; 0 for the broker's default. For long jobs, make it `concurrency`.
  uint32_t max_inflight = 0;
  uint64_t max_inflight_bytes = 0;
  // QoS 0 messages that wait for a handler. Beyond it they are dropped, and reported as a gap.
  size_t max_buffered_bytes = size_t{16} << 20;

  // If set, returning from the handler acknowledges nothing.
  bool manual_ack = false;
  // After a handler throws, the message comes again after this delay, doubled for each earlier attempt.
  std::chrono::milliseconds retry_delay{500};
  std::chrono::milliseconds max_retry_delay{60'000};

  // Runs on a handler thread, in order with the messages. Without it, gaps go to the client's on_error.
  std::function<void(const Gap&)> on_gap{};

  // Begins with the retained value of each topic, and does so again after a reconnect.
  bool retained = false;
  // Runs on a handler thread, once each of those values has been given to a handler.
  std::function<void()> on_retained_end{};

  // Its cursor is not stored, so a lost connection ends it with connection_lost.
  bool temporary = false;
  // It drains once the last message up to here has been given to a handler.
  std::optional<EndPosition> until{};
};

// Returning acknowledges the message, and throwing refuses it.
using MessageHandler = std::function<void(const Message&)>;

}  // namespace pssp
