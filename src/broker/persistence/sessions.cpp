#include "broker/persistence/sessions.h"

#include <algorithm>

#include "common/base/text.h"

namespace pssp::persistence {
namespace {

bool is_connected(const Session& session) {
  return !session.publishes_in_all;
}

}  // namespace

Session* Sessions::find(messages::SessionId id) {
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : found->second.get();
}

messages::ControlReply Sessions::admit(const messages::Admit& request, Now now) {
  const auto refuse = [&](std::string_view code, std::string message) {
    return messages::NotAdmitted{request.session, wire::make_error(code, std::move(message))};
  };
  std::optional<auth::Principal> current = store_.principals.find(request.verified->id);
  if (!current || current->password_hash != request.verified->password_hash ||
      current->username != request.verified->username) {
    return refuse(wire::code::kCredentialsChanged, "the credentials were changed during the login");
  }
  if (current->has_expired(now.unix_ms()))
    return refuse(wire::code::kAuthenticationFailed, "the principal has expired");

  if (std::optional<wire::Error> refusal = request.mqtt ? mqtt_.check(*current, *request.mqtt) : std::nullopt)
    return messages::NotAdmitted{request.session, std::move(*refusal)};

  auto session = std::make_unique<Session>();
  if (!request.producer_id.empty()) session->producer.emplace(current->id, request.producer_id);
  Session* replaced = find_replaced(*session, request);
  Client& client = by_client_id_[current->client_id];
  const uint32_t limit = settings_->limits.connections_per_principal;
  if (client.counted - (replaced != nullptr && replaced->is_counted ? 1 : 0) >= limit) {
    return refuse(wire::code::kLimitExceeded,
                  concat(current->client_id, " has reached limits.connections_per_principal (", limit, ')'));
  }

  const uint64_t credentials = credentials_of(*current);
  std::string().swap(current->password_hash);  // A session has no use for it, and may last for months.
  session->recipient = {request.session, request.core};
  session->principal = std::make_shared<const auth::Principal>(std::move(*current));
  messages::Admitted admitted{request.session, session->principal};
  if (replaced != nullptr) admitted.replaced = replace(*replaced, now);
  if (request.mqtt) session->mqtt = mqtt_.admit(*session, credentials, *request.mqtt);
  if (session->producer) {
    store_.marks.connect(*session->producer);
    by_producer_.emplace(session->producer->packed(), session.get());
  }
  const std::vector<auth::Kind>& kinds = settings_->presence_kinds;
  if (std::count(kinds.begin(), kinds.end(), session->principal->kind) > 0)
    presence_.report_online(session->principal->client_id);
  client.sessions.emplace(request.session, session.get());
  ++client.connected;
  ++client.counted;
  by_id_.emplace(request.session, std::move(session));
  return admitted;
}

Session* Sessions::find_replaced(const Session& session, const messages::Admit& request) {
  if (request.mqtt) {
    const MqttConnection* older =
        mqtt_.find_newest(request.verified->id, request.mqtt->terms.client_identifier);
    return older == nullptr ? nullptr : find(older->link.recipient.session);
  }
  if (!session.producer) return nullptr;
  const auto older = by_producer_.find(std::string(session.producer->packed()));
  return older == by_producer_.end() ? nullptr : older->second;
}

messages::Cut Sessions::replace(Session& older, Now now) {
  // The newer MQTT connection waits for the older one's release, so what that has sent so far still counts.
  older.mqtt ? uncount(older) : cut(older, now);
  return {{older.recipient.session},
          wire::make_error(
              wire::code::kProducerTakenOver,
              concat("a newer connection has this ", older.mqtt ? "Client Identifier" : "producerId"))};
}

void Sessions::uncount(Session& session) {
  if (!session.is_counted) return;
  session.is_counted = false;
  --by_client_id_.at(session.principal->client_id).counted;
}

void Sessions::end_subscriptions(Session& session, bool lost, Now now) {
  if (session.mqtt) session.mqtt->phase = MqttConnection::Phase::ended;
  exchange_.end_all(session, lost, now);
  walks_.wake(session.recipient.session);
}

void Sessions::complete(messages::Admitted& admitted) {
  Session* session = find(admitted.session);
  if (session == nullptr || !session->producer) return;
  session->mark = store_.marks.find(*session->producer);
  admitted.last_publish_id = session->mark.publish_id();
}

void Sessions::abandon(messages::SessionId id, Now now) {
  Session* session = find(id);
  if (session == nullptr) return;
  session->has_core = false;
  end(*session, {0, true, "connection_lost"}, now);
}

void Sessions::cut(Session& session, Now now) {
  if (session.is_cut) return;
  session.is_cut = true;
  uncount(session);
  if (session.producer) by_producer_.erase(std::string(session.producer->packed()));
  end_subscriptions(session, false, now);
}

messages::Cut Sessions::cut_all(const std::string& client_id, wire::Error error, Now now) {
  messages::Cut order{{}, std::move(error)};
  const auto found = by_client_id_.find(client_id);
  if (found == by_client_id_.end()) return order;
  for (const auto& [id, session] : found->second.sessions) {
    cut(*session, now);
    order.sessions.push_back(id);
  }
  return order;
}

messages::Regrant Sessions::regrant(auth::Principal principal) {
  std::string().swap(principal.password_hash);
  messages::Regrant order{{}, std::make_shared<const auth::Principal>(std::move(principal))};
  const auto found = by_client_id_.find(order.principal->client_id);
  if (found == by_client_id_.end()) return order;
  for (const auto& [id, session] : found->second.sessions) {
    if (session->is_cut) continue;  // It may be a deleted principal's, with the same client ID.
    session->principal = order.principal;
    order.sessions.push_back(id);
  }
  return order;
}

void Sessions::end(Session& session, const messages::SessionEnded& ending, Now now) {
  if (!is_connected(session)) return;
  end_subscriptions(session, !ending.clean, now);
  if (session.mqtt) session.mqtt->is_ended_by_stop = ending.reason == wire::code::kShuttingDown;
  session.publishes_in_all = ending.publishes;
  const std::string& client_id = session.principal->client_id;
  Client& client = by_client_id_.at(client_id);
  uncount(session);
  if (--client.connected == 0) presence_.report_offline(client_id, ending.reason);
  if (session.publishes_answered == ending.publishes) release(session);
}

void Sessions::release(Session& session) {
  const delivery::Recipient recipient = session.recipient;
  if (session.has_core) outbox_.send_when_durable(recipient, messages::Released{});
  if (session.mqtt) mqtt_.release(*session.mqtt);
  if (session.producer) {
    if (!session.is_cut) by_producer_.erase(std::string(session.producer->packed()));
    store_.marks.disconnect(*session.producer);
  }
  const auto client = by_client_id_.find(session.principal->client_id);
  client->second.sessions.erase(recipient.session);
  if (client->second.sessions.empty()) by_client_id_.erase(client);
  by_id_.erase(recipient.session);
}

}  // namespace pssp::persistence
