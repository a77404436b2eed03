#include "broker/persistence/sessions.h"

#include <algorithm>

#include "common/base/text.h"

namespace pssp::persistence {
namespace {

bool is_connected(const Session* session) {
  return !session->publishes_in_all;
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

  const config::Config& config = exchange_.config();
  std::vector<Session*>& siblings = by_client_id_[current->client_id];
  Session* replaced = nullptr;
  size_t staying = 0;
  for (Session* sibling : siblings) {
    if (sibling->is_cut) continue;
    if (!request.producer_id.empty() && sibling->producer_id == request.producer_id) {
      replaced = sibling;
    } else if (is_connected(sibling)) {
      ++staying;
    }
  }
  if (staying >= config.limits.connections_per_principal) {
    return refuse(wire::code::kLimitExceeded,
                  concat(current->client_id, " has reached limits.connections_per_principal (",
                         config.limits.connections_per_principal, ')'));
  }

  std::string().swap(current->password_hash);  // A session has no use for it, and may last for months.
  auto session = std::make_unique<Session>();
  session->recipient = {request.session, request.core};
  session->principal = std::make_shared<const auth::Principal>(std::move(*current));
  session->producer_id = request.producer_id;
  messages::Admitted admitted{request.session, session->principal};
  if (!request.producer_id.empty()) {
    session->stored_publish_id = store_.log.marks().find(session->principal->id, request.producer_id);
    admitted.last_publish_id = session->stored_publish_id;
  }
  if (replaced != nullptr) {
    cut(*replaced, now);
    admitted.replaced = {
        {replaced->recipient.session},
        wire::make_error(wire::code::kProducerTakenOver, "a newer connection has this producerId")};
  }
  if (std::count(config.presence_kinds.begin(), config.presence_kinds.end(), session->principal->kind) > 0) {
    presence_.report_online(session->principal->client_id);
  }
  siblings.push_back(session.get());
  by_id_.emplace(request.session, std::move(session));
  return admitted;
}

void Sessions::abandon(messages::SessionId id, Now now) {
  Session* session = find(id);
  if (session == nullptr) return;
  session->has_core = false;
  end(*session, {0, true, "connection_lost"}, now);
}

void Sessions::cut(Session& session, Now now) {
  session.is_cut = true;
  exchange_.end_all(session, false, now);
}

messages::Cut Sessions::cut_all(const std::string& client_id, wire::Error error, Now now) {
  messages::Cut order{{}, std::move(error)};
  const auto found = by_client_id_.find(client_id);
  if (found == by_client_id_.end()) return order;
  for (Session* session : found->second) {
    cut(*session, now);
    order.sessions.push_back(session->recipient.session);
  }
  return order;
}

void Sessions::end(Session& session, const messages::SessionEnded& ending, Now now) {
  if (!is_connected(&session)) return;
  exchange_.end_all(session, !ending.clean, now);
  session.publishes_in_all = ending.publishes;
  ended_.push_back(&session);
  const std::string& client_id = session.principal->client_id;
  const std::vector<Session*>& siblings = by_client_id_.at(client_id);
  if (std::none_of(siblings.begin(), siblings.end(), is_connected))
    presence_.report_offline(client_id, ending.reason);
}

void Sessions::release_ended() {
  std::erase_if(ended_, [this](Session* session) {
    if (session->publishes_received < *session->publishes_in_all) return false;
    const delivery::Recipient recipient = session->recipient;
    if (session->has_core) outbox_.send(recipient, messages::Released{});
    const auto siblings = by_client_id_.find(session->principal->client_id);
    std::erase(siblings->second, session);
    if (siblings->second.empty()) by_client_id_.erase(siblings);
    by_id_.erase(recipient.session);
    return true;
  });
}

}  // namespace pssp::persistence
