#include "pairing/relay/relay.h"

#include "common/base/text.h"
#include "pairing/protocol/hex.h"
#include "pairing/protocol/nip44.h"

namespace pssp::pairing::relay {
namespace {

constexpr size_t kMaxSubscriptionIdBytes = 64;

PublicKey key_from_hex(std::string_view text, std::string_view name) {
  const std::optional<PublicKey> key = parse_hex<32>(text);
  if (!key) throw json::Error(concat(name, " must be 64 lower-case hex digits"));
  return *key;
}

// The one key that a filter asks for. Throws a json::Error for any other filter.
PublicKey filter_key(const json::Object& filter) {
  filter.allow_only({"kinds", "#p"});
  if (filter.has("kinds") && json::Value(filter.array("kinds")).dump() != concat('[', kPairingKind, ']')) {
    throw json::Error(concat("kinds must be [", kPairingKind, ']'));
  }
  const std::vector<std::string> keys = filter.strings("#p");
  if (keys.size() != 1) throw json::Error("#p must have exactly one value");
  return key_from_hex(keys[0], "#p");
}

// Throws a json::Error unless the event has the shape and date of a pairing message.
PublicKey checked_recipient(const Event& event, uint64_t now_seconds, uint32_t skew_seconds) {
  if (event.kind != kPairingKind) throw json::Error(concat("kind must be ", kPairingKind));
  if (event.created_at + skew_seconds < now_seconds || event.created_at > now_seconds + skew_seconds) {
    throw json::Error(concat("created_at is more than ", skew_seconds, " s from the relay's clock"));
  }
  if (!nip44::is_well_formed(event.content)) throw json::Error("content must be NIP-44 version 2");
  if (event.tags.size() != 1 || event.tags[0].size() != 2 || event.tags[0][0] != "p") {
    throw json::Error("tags must be exactly one p tag with one value");
  }
  return key_from_hex(event.tags[0][1], "the p tag");
}

// What OK echoes: the claimed ID if it looks like one.
std::string claimed_id(const json::Value& event) {
  const json::Value* id = event.if_object() != nullptr ? event.if_object()->find("id") : nullptr;
  const std::string* text = id != nullptr ? id->if_string() : nullptr;
  return text != nullptr && parse_hex<32>(*text) ? *text : "";
}

json::Array parse_array_or_empty(std::string_view text) try {
  const json::Value value = json::parse(text);
  return value.if_array() != nullptr ? *value.if_array() : json::Array();
} catch (const json::Error&) {
  return {};
}

}  // namespace

bool Relay::Window::admit(Instant now, uint32_t seconds, uint32_t limit) {
  if (now >= end) *this = {.end = now + std::chrono::seconds(seconds)};
  return ++count <= limit;
}

void Relay::on_open(ConnectionId id) {
  clients_.emplace(id, Client{.id = id});
}

void Relay::on_text(ConnectionId id, std::string_view text, Now now) {
  Client* client = admit_message(id, now.steady);
  if (client == nullptr) return;
  const json::Array message = parse_array_or_empty(text);
  const std::string* verb = message.empty() ? nullptr : message[0].if_string();
  if (verb == nullptr) {
    send(id, {"NOTICE", "error: a message must be a JSON array that starts with a string"});
  } else if (*verb == "EVENT") {
    on_event(*client, message, now);
  } else if (*verb == "REQ") {
    on_request(*client, message);
  } else if (*verb == "CLOSE") {
    on_close_request(*client, message);
  } else {
    send(id, {"NOTICE", "error: only EVENT, REQ and CLOSE are supported"});
  }
}

void Relay::on_control(ConnectionId id, Instant now) {
  admit_message(id, now);
}

void Relay::on_closed(ConnectionId id) {
  if (auto removed = clients_.extract(id)) unsubscribe(removed.mapped());
}

void Relay::forget(Instant now) {
  std::erase_if(event_expiries_, [now](const auto& entry) { return entry.second <= now; });
  std::erase_if(recipients_, [now](const auto& entry) { return entry.second.expiry <= now; });
}

Relay::Client* Relay::admit_message(ConnectionId id, Instant now) {
  const auto found = clients_.find(id);
  if (found == clients_.end()) return nullptr;
  Client& client = found->second;
  if (client.messages.admit(now, limits_.window_seconds, limits_.messages_per_window)) return &client;
  close(id);
  return nullptr;
}

void Relay::on_request(Client& client, const json::Array& message) {
  if (message.size() < 3 || message[1].if_string() == nullptr) {
    send(client.id, {"NOTICE", "error: REQ takes a subscription ID and a filter"});
    return;
  }
  const std::string& id = *message[1].if_string();
  const bool id_fits = id.size() <= kMaxSubscriptionIdBytes;
  try {
    if (!id_fits)
      throw json::Error(concat("the subscription ID is over ", kMaxSubscriptionIdBytes, " bytes"));
    if (message.size() > 3) throw json::Error("only one filter is supported");
    if (message[2].if_object() == nullptr) throw json::Error("a filter must be an object");
    if (client.subscription) throw json::Error("already subscribed, send CLOSE first");
    const PublicKey key = filter_key(*message[2].if_object());
    if (!subscribers_.emplace(key, client.id).second) throw json::Error("#p already has a live subscriber");
    client.subscription = {id, key};
  } catch (const json::Error& error) {
    send(client.id, {"CLOSED", id_fits ? id : "", concat("error: ", error.what())});
    return;
  }
  // A subscriber that never hears of its subscription would hold the key for nothing.
  if (!send(client.id, {"EOSE", id})) close(client.id);
}

void Relay::on_close_request(Client& client, const json::Array& message) {
  if (message.size() != 2 || message[1].if_string() == nullptr) {
    send(client.id, {"NOTICE", "error: CLOSE takes one subscription ID"});
  } else if (client.subscription && client.subscription->id == *message[1].if_string()) {
    unsubscribe(client);
  }
}

void Relay::on_event(Client& client, const json::Array& message, Now now) {
  if (message.size() != 2) {
    send(client.id, {"NOTICE", "error: EVENT takes one event"});
    return;
  }
  const std::string refusal = admit_event(client, message[1], now);
  send(client.id, {"OK", claimed_id(message[1]), refusal.empty(), refusal});
}

std::string Relay::admit_event(Client& client, const json::Value& value, Now now) try {
  if (!client.events.admit(now.steady, limits_.window_seconds, limits_.events_per_window)) {
    return "rate-limited";
  }
  if (client.signed_events >= limits_.events_per_connection) return "error: session event limit reached";
  const Event event = Event::from_json(value);
  value.if_object()->allow_only({"id", "pubkey", "created_at", "kind", "tags", "content", "sig"});
  const PublicKey recipient = checked_recipient(event, now.unix_ms() / 1000, limits_.clock_skew_seconds);
  if (event.id != event.computed_id()) return "invalid: the ID does not match the event";
  if (!event.is_authentic()) return "invalid: the signature does not verify";
  ++client.signed_events;
  return deliver(event, recipient, now.steady);
} catch (const json::Error& error) {
  return concat("invalid: ", error.what());
}

// Only a delivered event is remembered, so that a refused one can be tried again.
std::string Relay::deliver(const Event& event, const PublicKey& recipient, Instant now) {
  if (event_expiries_.contains(event.id)) return "duplicate: already seen";
  if (event_expiries_.size() >= limits_.remembered_events) return "relay at capacity";
  const auto subscriber = subscribers_.find(recipient);
  if (subscriber == subscribers_.end()) return "no live subscriber";
  const auto known = recipients_.find(recipient);
  const uint32_t deliveries = known != recipients_.end() ? known->second.deliveries : 0;
  if (deliveries >= limits_.deliveries_per_recipient) return "recipient session budget exhausted";
  if (deliveries == 0 && recipients_.size() >= limits_.remembered_recipients) return "relay at capacity";
  const Client& client = clients_.at(subscriber->second);
  if (!send(client.id, {"EVENT", client.subscription->id, event.to_json()})) return "delivery failed";

  const Instant expiry = now + std::chrono::seconds(limits_.memory_seconds);
  event_expiries_[event.id] = expiry;
  recipients_[recipient] = {deliveries + 1, expiry};
  return "";
}

void Relay::unsubscribe(Client& client) {
  if (client.subscription) subscribers_.erase(client.subscription->key);
  client.subscription.reset();
}

bool Relay::send(ConnectionId id, json::Array message) {
  return transport_.send(id, json::Value(std::move(message)).dump());
}

void Relay::close(ConnectionId id) {
  on_closed(id);
  transport_.close(id);
}

}  // namespace pssp::pairing::relay
