#include "broker/persistence/mqtt/mqtt_tables.h"

#include <algorithm>

#include "broker/persistence/store/checksum.h"

// state          varint expirySeconds ‖ varint endedUnixMilliseconds ‖ sentIds
//                ‖ varint n ‖ n × u16 receivedId ‖ any number of (u16 n ‖ text[n] ‖ u16 m ‖ walkedTo[m])
// subscriptions  any number of (u16 n ‖ text[n] ‖ u16 filterBytes ‖ u8 m ‖ shareGroup[m] ‖ u8 qos ‖ u8
// noLocal
//                ‖ u8 retainAsPublished ‖ u8 retainHandling ‖ varint identifier), where the filter ends the
//                text
// will           u16 n ‖ clientIdentifier[n] ‖ u64 origin ‖ u64 credentials ‖ u8 hasHeaders ‖ u8 qos
//                ‖ u8 retain ‖ varint expirySeconds ‖ varint delaySeconds ‖ content
namespace pssp::persistence {
namespace {

using SubscriptionsById = decltype(MqttSession::State::subscriptions);

void write_subscriptions(ByteBuffer& out, const SubscriptionsById& subscriptions) {
  for (const auto& [id, subscription] : subscriptions) {
    const messages::MqttSubscription& options = subscription.options;
    out.append_sized<uint16_t>(options.text);
    out.append_be(static_cast<uint16_t>(options.filter.size()));
    out.append_sized<uint8_t>(options.share_group);
    out.append_be(options.qos);
    out.append_be(static_cast<uint8_t>(options.no_local));
    out.append_be(static_cast<uint8_t>(options.retain_as_published));
    out.append_be(static_cast<uint8_t>(options.retain_handling));
    out.append_varint(options.identifier);
  }
}

SubscriptionsById read_subscriptions(ByteReader reader) {
  SubscriptionsById subscriptions;
  for (uint32_t id = 1; !reader.at_end(); ++id) {
    messages::MqttSubscription& options = subscriptions[id].options;
    options.id = id;
    options.text = reader.take_sized<uint16_t>();
    options.filter = options.text.substr(options.text.size() - reader.read<uint16_t>());
    options.share_group = reader.take_sized<uint8_t>();
    options.qos = reader.read<uint8_t>();
    options.no_local = reader.read<uint8_t>() != 0;
    options.retain_as_published = reader.read<uint8_t>() != 0;
    options.retain_handling = static_cast<messages::RetainHandling>(reader.read<uint8_t>());
    options.identifier = reader.read_varint();
  }
  return subscriptions;
}

void write_state(ByteBuffer& out, const MqttSession::State& state, store::Offset log_end) {
  out.append_varint(state.expiry_seconds);
  out.append_varint(state.ended_unix_ms);
  state.sent.write(out);
  out.append_varint(
      std::ranges::count_if(state.received, [=](const auto& id) { return id.second < log_end; }));
  for (const auto& [packet_id, offset] : state.received) {
    if (offset < log_end) out.append_be(packet_id);
  }
  for (const auto& [id, subscription] : state.subscriptions) {
    if (!subscription.walked_to) continue;
    out.append_sized<uint16_t>(subscription.options.text);
    out.append_sized<uint16_t>(*subscription.walked_to);
  }
}

// `state` has its subscriptions already.
void read_state(ByteReader reader, MqttSession::State& state) {
  state.expiry_seconds = reader.read_varint();
  state.ended_unix_ms = reader.read_varint();
  state.sent = SentIds::read(reader);
  for (uint64_t count = reader.read_varint(); count > 0 && reader.ok(); --count)
    state.received.emplace(reader.read<uint16_t>(), 0);
  absl::btree_map<std::string, std::string> walked_to;
  while (!reader.at_end()) {
    std::string& topic = walked_to[std::string(reader.take_sized<uint16_t>())];
    topic = reader.take_sized<uint16_t>();
  }
  for (auto& [id, subscription] : state.subscriptions) {
    if (auto walk = walked_to.extract(subscription.options.text))
      subscription.walked_to = std::move(walk.mapped());
  }
}

}  // namespace

uint64_t credentials_of(const auth::Principal& principal) {
  return store::checksum(principal.password_hash, 0);
}

std::vector<int64_t> MqttTables::for_each_session(store::Offset restored_at, const SessionVisitor& visit) {
  std::vector<int64_t> damaged;
  for (store::Query query =
           database_.query("SELECT id, principal, client_identifier, state, data, received_before "
                           "FROM mqtt_sessions LEFT JOIN mqtt_subscriptions ON session = id");
       query.next();) {
    const uint64_t id = query.integer(0);
    const std::optional<std::string_view> body = store::open_blob(query.bytes(3), id);
    const std::optional<std::string_view> subscriptions = store::open_blob(query.bytes(4), id);
    if (!body || !subscriptions) {
      damaged.push_back(static_cast<int64_t>(id));
      continue;
    }
    MqttSession::State state{.row = static_cast<int64_t>(id),
                             .subscriptions = read_subscriptions(ByteReader(*subscriptions))};
    read_state(ByteReader(*body), state);
    for (store::Query noted = database_.query("SELECT packet_id FROM mqtt_received WHERE session = ?", id);
         noted.next();) {
      state.received.emplace(noted.integer(0), 0);
    }
    if (query.integer(5) < restored_at) state.received.clear();
    visit(static_cast<int64_t>(query.integer(1)), query.text(2), std::move(state));
  }
  return damaged;
}

std::vector<int64_t> MqttTables::for_each_will(const std::function<void(SavedWill)>& visit) {
  std::vector<int64_t> damaged;
  for (store::Query query = database_.query("SELECT id, principal, data FROM mqtt_wills ORDER BY id");
       query.next();) {
    SavedWill will{static_cast<int64_t>(query.integer(0)), static_cast<int64_t>(query.integer(1))};
    const std::optional<std::string_view> body = store::open_blob(query.bytes(2), will.id);
    if (!body) {
      damaged.push_back(will.id);
      continue;
    }
    ByteReader reader(*body);
    will.client_identifier = reader.take_sized<uint16_t>();
    will.origin = reader.read<uint64_t>();
    will.credentials = reader.read<uint64_t>();
    will.message.has_headers = reader.read<uint8_t>() != 0;
    will.message.qos = reader.read<uint8_t>();
    will.message.retain = reader.read<uint8_t>() != 0;
    will.message.expiry_seconds = reader.read_varint();
    will.message.delay_seconds = reader.read_varint();
    will.message.content = reader.rest();
    visit(std::move(will));
  }
  return damaged;
}

int64_t MqttTables::last_session_id() {
  return static_cast<int64_t>(
      database_.integer("SELECT seq FROM sqlite_sequence WHERE name = 'mqtt_sessions'"));
}

int64_t MqttTables::last_will_id() {
  return static_cast<int64_t>(database_.integer("SELECT seq FROM sqlite_sequence WHERE name = 'mqtt_wills'"));
}

size_t MqttTables::write(const MqttSession& session, store::Offset log_end) {
  const MqttSession::State& state = session.state;
  ByteBuffer blob;
  store::begin_blob(blob);
  write_state(blob, state, log_end);
  store::finish_blob(blob, state.row);
  database_.run(
      "INSERT INTO mqtt_sessions SELECT ?, id, ?, ?, ? FROM principals WHERE id = ? "
      "ON CONFLICT (id) DO UPDATE SET received_before = excluded.received_before, state = excluded.state",
      state.row, session.client_identifier, log_end, store::Blob{blob.view()}, session.principal);
  database_.run("DELETE FROM mqtt_received WHERE session = ?", state.row);
  const size_t state_bytes = blob.size();
  if (!state.are_subscriptions_unsaved) return state_bytes;

  store::begin_blob(blob);
  write_subscriptions(blob, state.subscriptions);
  store::finish_blob(blob, state.row);
  database_.run("INSERT OR REPLACE INTO mqtt_subscriptions SELECT id, ? FROM mqtt_sessions WHERE id = ?",
                store::Blob{blob.view()}, state.row);
  return state_bytes + blob.size();
}

size_t MqttTables::write(const SavedWill& will) {
  ByteBuffer blob;
  store::begin_blob(blob);
  blob.append_sized<uint16_t>(will.client_identifier);
  blob.append_be(will.origin);
  blob.append_be(will.credentials);
  blob.append_be(static_cast<uint8_t>(will.message.has_headers));
  blob.append_be(will.message.qos);
  blob.append_be(static_cast<uint8_t>(will.message.retain));
  blob.append_varint(will.message.expiry_seconds);
  blob.append_varint(will.message.delay_seconds);
  blob.append(will.message.content);
  store::finish_blob(blob, will.id);
  database_.run("INSERT INTO mqtt_wills SELECT ?, id, ? FROM principals WHERE id = ?", will.id,
                store::Blob{blob.view()}, will.principal);
  return blob.size();
}

void MqttTables::erase_session(int64_t id) {
  database_.run("DELETE FROM mqtt_sessions WHERE id = ?", id);
}

void MqttTables::erase_will(int64_t id) {
  database_.run("DELETE FROM mqtt_wills WHERE id = ?", id);
}

}  // namespace pssp::persistence
