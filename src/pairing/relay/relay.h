#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/clock.h"
#include "common/base/json.h"
#include "pairing/protocol/event.h"

namespace pssp::pairing::relay {

using ConnectionId = uint64_t;

// The defaults are those of NIP-AB's reference relay, but for `events_per_connection`. Connections, sizes and
// queues are the transport's.
struct Limits {
  // For each connection. A window starts with the first message after the one before has ended.
  uint32_t window_seconds = 10;
  uint32_t messages_per_window = 20;
  uint32_t events_per_window = 10;
  // NIP-AB's flow with a typed code takes up to seven events from each side, and an abort is one more.
  uint32_t events_per_connection = 8;

  uint32_t deliveries_per_recipient = 12;
  uint32_t clock_skew_seconds = 120;
  uint32_t remembered_events = 1024;
  uint32_t remembered_recipients = 4096;
  uint32_t memory_seconds = 300;
};

class Transport {
 public:
  virtual ~Transport() = default;
  // False if the connection's queue is full. Neither calls back into the relay.
  virtual bool send(ConnectionId id, std::string text) = 0;
  virtual void close(ConnectionId id) = 0;
};

// Passes pairing events to the one live subscriber that their `p` tag names. It keeps no event, only IDs
// and counts for a few minutes. No I/O and no clock; it belongs to one thread.
class Relay {
 public:
  Relay(const Limits& limits, Transport& transport) : limits_(limits), transport_(transport) {}

  void on_open(ConnectionId id);
  void on_text(ConnectionId id, std::string_view text, Now now);
  // A ping or pong, which counts towards the message rate.
  void on_control(ConnectionId id, Instant now);
  void on_closed(ConnectionId id);
  // Drops what is older than `memory_seconds`. Call it about once a second.
  void forget(Instant now);

 private:
  struct Window {
    Instant end;
    uint64_t count = 0;

    bool admit(Instant now, uint32_t seconds, uint32_t limit);
  };
  struct Subscription {
    std::string id;
    PublicKey key;
  };
  struct Client {
    ConnectionId id = 0;
    Window messages;
    Window events;
    uint32_t signed_events = 0;
    std::optional<Subscription> subscription;
  };
  struct Recipient {
    uint32_t deliveries = 0;
    Instant expiry;
  };

  // Null if the connection is gone, or has just been closed for its rate.
  Client* admit_message(ConnectionId id, Instant now);
  void on_request(Client& client, const json::Array& message);
  void on_close_request(Client& client, const json::Array& message);
  void on_event(Client& client, const json::Array& message, Now now);
  // These two return the reason for a refusal, or "".
  std::string admit_event(Client& client, const json::Value& value, Now now);
  std::string deliver(const Event& event, const PublicKey& recipient, Instant now);
  void unsubscribe(Client& client);
  bool send(ConnectionId id, json::Array message);
  void close(ConnectionId id);

  const Limits limits_;
  Transport& transport_;
  std::map<ConnectionId, Client> clients_;
  // Trees rather than hash tables: strangers choose these keys.
  std::map<PublicKey, ConnectionId> subscribers_;
  std::map<EventId, Instant> event_expiries_;
  std::map<PublicKey, Recipient> recipients_;
};

}  // namespace pssp::pairing::relay
