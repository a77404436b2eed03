#include "broker/persistence/mqtt/mqtt_sessions.h"

#include "broker/persistence/refusals.h"
#include "common/base/text.h"

namespace pssp::persistence {
namespace {

using Phase = MqttConnection::Phase;

// About what the rows of a new session and its will take, apart from the will's content.
constexpr size_t kNewSessionBytes = kKiB;

}  // namespace

MqttSessions::MqttSessions(const MqttParts& parts, retained::Relay& relay, const delivery::Settings& settings,
                           const Now& now)
    : parts_(parts),
      settings_(settings),
      now_(now),
      wills_(parts.store, parts.saver, relay, [this](MqttSession& session) { review_soon(session); }) {}

void MqttSessions::load() {
  parts_.saver.load(
      [this](int64_t principal, std::string client_identifier) -> MqttSession& {
        return find_or_add(principal, std::move(client_identifier));
      },
      [this](SavedWill will) {
        MqttSession& session = find_or_add(will.principal, will.client_identifier);
        wills_.restore(session, std::move(will));
      });
  for (const auto& [key, session] : by_key_) {
    set_counted(*session, session->is_lasting());
    if (session->state.ended_unix_ms == 0) {
      session->state.ended_unix_ms = now_.unix_ms();
      session->state.is_unsaved = true;
      parts_.saver.save_soon(*session);
    }
    wills_.start_delay(*session, now_);
    session->review.set(expiry_of(*session));
  }
}

MqttSession& MqttSessions::find_or_add(int64_t principal, std::string client_identifier) {
  if (const auto found = by_key_.find({principal, client_identifier}); found != by_key_.end())
    return *found->second;
  auto session = std::make_unique<MqttSession>(principal, std::move(client_identifier), reviews_);
  const Key key(principal, session->client_identifier);
  return *by_key_.emplace(key, std::move(session)).first->second;
}

const MqttConnection* MqttSessions::find_newest(int64_t principal, std::string_view client_identifier) const {
  const auto found = by_key_.find({principal, client_identifier});
  return found == by_key_.end() || found->second->connections.empty() ? nullptr
                                                                      : found->second->connections.back();
}

std::optional<wire::Error> MqttSessions::check(const auth::PackedPrincipal& principal,
                                               const messages::MqttAdmit& request) {
  size_t likely_filter = 0;
  if (request.will && !principal.may_publish(wire::topic_of(request.will->content), likely_filter)) {
    return wire::make_error(
        wire::code::kPublishNotAuthorized,
        concat("no publish filter of ", principal.client_id, " matches the will's topic"));
  }
  const auto known = by_key_.find({principal.id, request.terms.client_identifier});
  const bool adds_lasting =
      request.terms.session_expiry_seconds > 0 && (known == by_key_.end() || !known->second->is_counted);
  const auto counted = counted_by_principal_.find(principal.id);
  const uint32_t limit = settings_->limits.sessions_per_principal;
  if (adds_lasting && (counted == counted_by_principal_.end() ? 0 : counted->second) >= limit) {
    return wire::make_error(
        wire::code::kLimitExceeded,
        concat(principal.client_id, " has reached limits.sessions_per_principal (", limit, ')'));
  }
  if (!adds_lasting && !request.will) return std::nullopt;
  const size_t bytes = kNewSessionBytes + (request.will ? request.will->content.size() : 0);
  store::Database& database = parts_.store.database;
  if (!database.make_room(bytes) && !database.has_spare_reserve(bytes)) return disk_full_error();
  return std::nullopt;
}

std::shared_ptr<MqttConnection> MqttSessions::admit(delivery::Session& link, uint64_t credentials,
                                                    const messages::MqttAdmit& request) {
  MqttSession& session = find_or_add(link.principal->id, request.terms.client_identifier);
  auto connection = std::make_shared<MqttConnection>(parts_, link, session, request);
  connection->credentials = credentials;
  link.courier = connection.get();
  session.connections.push_back(connection.get());
  if (request.terms.session_expiry_seconds > 0) set_counted(session, true);
  return connection;
}

void MqttSessions::apply(MqttConnection& connection, const messages::MqttBegin&, store::Budget& budget) {
  connection.phase = Phase::waiting;
  review(connection.session, budget);
}

void MqttSessions::apply(MqttConnection& connection, const messages::MqttSubscribe& command,
                         store::Budget& budget) {
  subscriber_.apply(connection, command, now_, budget);
}

void MqttSessions::apply(MqttConnection& connection, const messages::MqttUnsubscribe& command,
                         store::Budget& budget) {
  subscriber_.apply(connection, command, now_, budget);
}

void MqttSessions::apply(MqttConnection& connection, const messages::MqttAnswer& command, store::Budget&) {
  connection.apply(command, now_);
}

void MqttSessions::apply(MqttConnection& connection, const messages::MqttDisconnect& command,
                         store::Budget&) {
  if (!connection.has_begun) return;
  MqttSession& session = connection.session;
  if (!command.keeps_will) wills_.cancel(session);
  if (command.session_expiry_seconds && session.state.expiry_seconds > 0) {
    session.state.expiry_seconds = static_cast<uint32_t>(
        std::min<int64_t>(*command.session_expiry_seconds, settings_->retention.unused_cursor.count()));
  }
}

void MqttSessions::release(MqttConnection& connection) {
  MqttSession& session = connection.session;
  session.connections.erase(std::ranges::find(session.connections, &connection));
  review_soon(session);
  if (!connection.has_begun) return;
  session.state.sent.on_connection_ended();
  session.state.is_unsaved = true;
  parts_.saver.save_soon(session);
  // Nobody is left to hear a will while the broker stops, so it stays on disk for the next start.
  // The session's expiry runs from then too, since its client cannot return any earlier.
  if (connection.is_ended_by_stop) return session.review.cancel();
  session.state.ended_unix_ms = now_.unix_ms();
  wills_.start_delay(session, now_);
}

void MqttSessions::forget_principal(int64_t principal) {
  for (auto entry = by_key_.lower_bound({principal, {}});
       entry != by_key_.end() && entry->first.first == principal; ++entry) {
    MqttSession& session = *entry->second;
    wills_.revoke(session);
    parts_.saver.erase(session);
    review_soon(session);
  }
}

void MqttSessions::step(store::Budget& budget) {
  while (!budget.is_spent()) {
    const std::optional<MqttSession*> session = reviews_.take_due(now_.steady);
    if (!session) break;
    budget.spend(store::cost::kSqlWrite);
    review(**session, budget);
  }
  store::Budget for_wills = budget.part(1);
  wills_.step(now_, for_wills);
}

Instant MqttSessions::next_deadline() const {
  return std::min(reviews_.next_deadline(), wills_.next_deadline());
}

// Takes the session's next step, if it has one. Whatever it waits for has it reviewed again.
void MqttSessions::review(MqttSession& session, store::Budget& budget) {
  session.review.cancel();
  MqttConnection* first = session.connections.empty() ? nullptr : session.connections.front();
  if (first != nullptr && first->has_begun) return;
  const bool may_begin = session.connections.size() == 1 && first->phase == Phase::waiting;

  const Instant expiry = expiry_of(session);
  if (expiry <= now_.steady || (may_begin && first->terms.clean_start)) {
    end_state(session, budget);
  } else {
    session.review.set(expiry);
  }
  if (may_begin && !wills_.is_due(session, now_)) return begin(*first, budget);
  if (first != nullptr || session.is_lasting()) return;
  set_counted(session, false);
  if (session.will == 0) by_key_.erase(by_key_.find({session.principal, session.client_identifier}));
}

void MqttSessions::begin(MqttConnection& connection, store::Budget& budget) {
  MqttSession& session = connection.session;
  const bool is_session_present = session.is_lasting();
  connection.phase = Phase::begun;
  connection.has_begun = true;
  session.review.cancel();
  session.state.expiry_seconds = connection.terms.session_expiry_seconds;
  session.state.ended_unix_ms = 0;
  if (!is_session_present && session.state.expiry_seconds > 0) parts_.saver.add(session);
  set_counted(session, session.is_lasting());

  wills_.cancel(session);
  if (connection.will)
    wills_.add(session, connection.terms.origin, connection.credentials, std::move(*connection.will));
  budget.spend(session.is_lasting() || connection.will ? store::cost::kSqlWrite : store::cost::kCursorVisit);
  connection.will.reset();
  subscriber_.resume(connection, is_session_present, now_, budget);
}

// The end of a session also ends its will's delay.
void MqttSessions::end_state(MqttSession& session, store::Budget& budget) {
  if (session.is_lasting()) subscriber_.forget_cursors(session, budget);
  parts_.saver.erase(session);
  session.state = {};
  wills_.publish_now(session, now_);
}

// For a session that no connection has.
Instant MqttSessions::expiry_of(const MqttSession& session) const {
  if (!session.is_lasting()) return {};
  if (session.state.ended_unix_ms == 0) return kNever;  // The broker is stopping.
  const std::chrono::milliseconds away(now_.unix_ms() -
                                       std::min(now_.unix_ms(), session.state.ended_unix_ms));
  return now_.steady + (std::chrono::seconds(session.state.expiry_seconds) - away);
}

void MqttSessions::set_counted(MqttSession& session, bool is_counted) {
  if (session.is_counted == is_counted) return;
  session.is_counted = is_counted;
  uint32_t& count = counted_by_principal_[session.principal];
  is_counted ? ++count : --count;
  if (count == 0) counted_by_principal_.erase(session.principal);
}

}  // namespace pssp::persistence
