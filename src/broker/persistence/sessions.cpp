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

  auto principal = std::make_shared<const auth::PackedPrincipal>(*current);
  if (std::optional<wire::Error> refusal =
          request.mqtt ? mqtt_.check(*principal, *request.mqtt) : std::nullopt)
    return messages::NotAdmitted{request.session, std::move(*refusal)};

  Session* replaced = find_replaced(request);
  const Client* client = find_client(current->client_id);
  const uint32_t counted = client == nullptr ? 0 : client->counted;
  const uint32_t limit = settings_->limits.connections_per_principal;
  if (counted - (replaced != nullptr && replaced->is_counted ? 1 : 0) >= limit) {
    return refuse(wire::code::kLimitExceeded,
                  concat(current->client_id, " has reached limits.connections_per_principal (", limit, ')'));
  }

  auto session = std::make_unique<Session>();
  session->recipient = {request.session, request.core};
  session->principal = std::move(principal);
  messages::Admitted admitted{request.session, session->principal};
  if (replaced != nullptr) admitted.replaced = replace(*replaced, now);
  if (request.mqtt) session->mqtt = mqtt_.admit(*session, credentials_of(*current), *request.mqtt);
  if (!request.producer_id.empty()) {
    session->producer = &store_.marks.connect({session->principal->id, request.producer_id});
    by_producer_.insert(session.get());
  }
  const std::vector<auth::Kind>& kinds = settings_->presence_kinds;
  if (std::count(kinds.begin(), kinds.end(), session->principal->kind) > 0)
    presence_.report_online(session->principal->client_id);
  add_to_client(*session);
  by_id_.emplace(request.session, std::move(session));
  return admitted;
}

Sessions::Client* Sessions::find_client(std::string_view client_id) {
  const auto found = clients_.find(client_id);
  return found == clients_.end() ? nullptr : found->get();
}

void Sessions::add_to_client(Session& session) {
  Client* client = find_client(session.principal->client_id);
  std::unique_ptr<Client> added = client == nullptr ? std::make_unique<Client>() : nullptr;
  if (added) client = added.get();
  client->sessions.push_back(session);
  ++client->connected;
  ++client->counted;
  if (added) clients_.insert(std::move(added));
}

Session* Sessions::find_replaced(const messages::Admit& request) {
  if (request.mqtt) {
    const MqttConnection* older =
        mqtt_.find_newest(request.verified->id, request.mqtt->terms.client_identifier);
    return older == nullptr ? nullptr : find(older->link.recipient.session);
  }
  if (request.producer_id.empty()) return nullptr;
  const auto older =
      by_producer_.find(store::ProducerKey(request.verified->id, request.producer_id).packed());
  return older == by_producer_.end() ? nullptr : *older;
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
  --find_client(session.principal->client_id)->counted;
}

void Sessions::end_subscriptions(Session& session, bool lost, Now now) {
  if (session.mqtt) session.mqtt->phase = MqttConnection::Phase::ended;
  exchange_.end_all(session, lost, now);
  walks_.wake(session.recipient.session);
}

void Sessions::complete(messages::Admitted& admitted) {
  Session* session = find(admitted.session);
  if (session == nullptr || session->producer == nullptr) return;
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
  if (session.producer != nullptr) by_producer_.erase(producer_of(session));
  end_subscriptions(session, false, now);
}

messages::Cut Sessions::cut_all(const std::string& client_id, wire::Error error, Now now) {
  messages::Cut order{{}, std::move(error)};
  Client* client = find_client(client_id);
  if (client == nullptr) return order;
  for (Session& session : client->sessions) {
    cut(session, now);
    order.sessions.push_back(session.recipient.session);
  }
  return order;
}

messages::Regrant Sessions::regrant(const auth::Principal& principal) {
  messages::Regrant order{{}, std::make_shared<const auth::PackedPrincipal>(principal)};
  Client* client = find_client(order.principal->client_id);
  if (client == nullptr) return order;
  for (Session& session : client->sessions) {
    if (session.is_cut) continue;  // It may be a deleted principal's, with the same client ID.
    session.principal = order.principal;
    order.sessions.push_back(session.recipient.session);
  }
  return order;
}

void Sessions::end(Session& session, const messages::SessionEnded& ending, Now now) {
  if (!is_connected(session)) return;
  end_subscriptions(session, !ending.clean, now);
  if (session.mqtt) session.mqtt->is_ended_by_stop = ending.reason == wire::code::kShuttingDown;
  session.publishes_in_all = ending.publishes;
  const std::string& client_id = session.principal->client_id;
  Client& client = *find_client(client_id);
  uncount(session);
  if (--client.connected == 0) presence_.report_offline(client_id, ending.reason);
  if (session.publishes_answered == ending.publishes) release(session);
}

void Sessions::release(Session& session) {
  const delivery::Recipient recipient = session.recipient;
  if (session.has_core) outbox_.send_when_durable(recipient, messages::Released{});
  if (session.mqtt) mqtt_.release(*session.mqtt);
  if (session.producer != nullptr) {
    if (!session.is_cut) by_producer_.erase(producer_of(session));
    store_.marks.disconnect(*session.producer);
  }
  const auto client = clients_.find(std::string_view(session.principal->client_id));
  auto& siblings = (*client)->sessions;
  siblings.erase(siblings.iterator_to(session));
  if (siblings.empty()) clients_.erase(client);
  by_id_.erase(recipient.session);
}

}  // namespace pssp::persistence
