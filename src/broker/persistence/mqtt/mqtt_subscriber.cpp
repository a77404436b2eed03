#include "broker/persistence/mqtt/mqtt_subscriber.h"

#include <algorithm>

namespace pssp::persistence {
namespace {

delivery::Subscription* find_open(MqttConnection& connection, uint32_t id) {
  const auto found = connection.link.subscriptions.find(id);
  return found == connection.link.subscriptions.end() ? nullptr : found->second.get();
}

// `f` and `$share/g/f` may both name one group, in which a connection is one member.
bool is_member_already(const MqttSession::State& state, const messages::MqttSubscription& options) {
  return !options.share_group.empty() && std::ranges::any_of(state.subscriptions, [&](const auto& other) {
    const messages::MqttSubscription& known = other.second.options;
    return known.id != options.id && known.share_group == options.share_group &&
           known.filter == options.filter;
  });
}

// A subscription that is refused for such a cause is still the session's, and may be opened on a later try.
bool may_pass(const wire::Error& refusal) {
  using namespace wire::code;
  return refusal.code == kLimitExceeded || refusal.code == kStorageFull || refusal.code == kServerBusy ||
         refusal.code == kSubscriptionTakenOver;
}

}  // namespace

wire::Subscribe MqttSubscriber::request_for(const MqttConnection& connection, const Options& options) {
  const bool is_shared = !options.share_group.empty();
  // A group keeps its own small window, or one member would take all of its work.
  return {.subscription_id = options.id,
          .filter = options.filter,
          .qos = std::min<uint8_t>(options.qos, 1),
          .worker_id = connection.session.client_identifier,
          .share_group = options.share_group,
          .max_inflight = is_shared ? connection.terms.group_window : connection.terms.window,
          .temporary = !is_shared && !connection.session.is_lasting()};
}

wire::OrError<delivery::Subscription*> MqttSubscriber::open(MqttConnection& connection,
                                                            const wire::Subscribe& request, Now now,
                                                            store::Budget& budget) {
  auto outcome = parts_.exchange.open(connection.link, request, now, budget);
  if (auto* refusal = std::get_if<wire::Error>(&outcome)) return std::move(*refusal);
  delivery::Subscription* subscription = std::get<delivery::Exchange::Opened>(outcome).subscription;
  parts_.exchange.hold(*subscription);
  return subscription;
}

void MqttSubscriber::release(MqttConnection& connection, const std::vector<uint32_t>& held) {
  for (const uint32_t id : held) {
    if (delivery::Subscription* subscription = find_open(connection, id))
      parts_.exchange.release(*subscription);
  }
  parts_.walks.wake(connection.link.recipient.session);
}

// A plain filter follows the grants of today, so it may have joined or left a group.
bool MqttSubscriber::authorize_again(const MqttConnection& connection, Options& options) {
  if (options.text == options.filter) options.share_group.clear();
  wire::OrError<std::string> group = connection.link.principal->authorize(request_for(connection, options));
  if (std::holds_alternative<wire::Error>(group)) return false;
  options.share_group = std::get<std::string>(std::move(group));
  if (options.share_group.empty()) return true;
  options.qos = 1;
  return !options.no_local && !is_member_already(connection.session.state, options);
}

void MqttSubscriber::resume(MqttConnection& connection, bool is_session_present, Now now,
                            store::Budget& budget) {
  MqttSession::State& state = connection.session.state;
  auto earlier = std::exchange(state.subscriptions, {});
  std::vector<uint32_t> held;
  std::optional<std::pair<uint32_t, wire::Error>> obstacle;  // With the subscription that met it.
  for (auto& [earlier_id, saved] : earlier) {
    Options& options = saved.options;
    options.id = state.subscriptions.size() + 1;
    const std::string earlier_group = options.share_group;
    wire::OrError<delivery::Subscription*> outcome =
        authorize_again(connection, options)
            ? open(connection, request_for(connection, options), now, budget)
            : wire::make_error(wire::code::kDeliveryNotAuthorized, "no grant allows it any more");
    const auto* refusal = std::get_if<wire::Error>(&outcome);
    state.are_subscriptions_unsaved |= refusal != nullptr || options.share_group != earlier_group;
    if (refusal != nullptr && may_pass(*refusal)) {
      obstacle.emplace(options.id, *refusal);
      state.subscriptions.emplace(obstacle->first, std::move(saved));
      continue;
    }
    if (refusal != nullptr) {
      warnings_.write(now.steady, log::Level::warning, "an MQTT session is resumed without a subscription",
                      {{"clientId", connection.link.principal->client_id},
                       {"filter", options.text},
                       {"cause", refusal->message}});
      continue;
    }
    delivery::Subscription& subscription = *std::get<delivery::Subscription*>(outcome);
    const bool has_values_left = saved.walked_to || state.sent.has_unsent_values(subscription.cursor.id());
    if (has_values_left && options.share_group.empty()) parts_.walks.begin(subscription);
    saved.is_resumed = true;
    held.push_back(options.id);
    state.subscriptions.emplace(held.back(), std::move(saved));
  }
  if (!obstacle) connection.drop_lost_ids();

  connection.save_then([this, is_session_present, obstacle, held = std::move(held)](MqttConnection& self) {
    auto subscriptions = std::make_unique<std::vector<Options>>();
    for (const auto& [id, saved] : self.session.state.subscriptions) subscriptions->push_back(saved.options);
    self.send(messages::MqttBegun{is_session_present, std::move(subscriptions)});
    // The core ends the connection for this, since MQTT cannot tell a client that one subscription is
    // missing.
    if (obstacle)
      return self.send(messages::Refused{obstacle->first, std::make_unique<wire::Error>(obstacle->second)});
    self.resend_releases();
    release(self, held);
  });
}

void MqttSubscriber::apply(MqttConnection& connection, const messages::MqttSubscribe& command, Now now,
                           store::Budget& budget) {
  std::vector<uint32_t> held;
  std::vector<uint32_t> refused;
  for (const Options& options : *command.subscriptions) {
    if (subscribe(connection, options, held, now, budget)) continue;
    refused.push_back(options.id);
    connection.session.state.subscriptions.erase(options.id);
  }
  connection.session.state.are_subscriptions_unsaved = true;
  connection.save_then([this, held = std::move(held), refused = std::move(refused)](MqttConnection& self) {
    self.send(messages::MqttSubscribed{refused.empty() ? nullptr
                                                       : std::make_unique<std::vector<uint32_t>>(refused)});
    release(self, held);
  });
}

bool MqttSubscriber::subscribe(MqttConnection& connection, const Options& options,
                               std::vector<uint32_t>& held, Now now, store::Budget& budget) {
  MqttSession::State& state = connection.session.state;
  budget.spend(store::cost::kCursorVisit);
  delivery::Subscription* subscription = find_open(connection, options.id);
  const bool is_new = subscription == nullptr;
  if (is_new && is_member_already(state, options)) return false;
  const bool gets_values = options.share_group.empty() &&
                           (options.retain_handling == messages::RetainHandling::always ||
                            (options.retain_handling == messages::RetainHandling::if_new && is_new));

  const bool changes_cursor = !is_new && subscription->cursor.is_live() != (options.qos == 0);
  if (is_new || changes_cursor) {
    wire::Subscribe request = request_for(connection, options);
    if (changes_cursor) {
      std::erase(held, options.id);
      request.from = close_for_new_qos(connection, *subscription, now);
    }
    const auto outcome = open(connection, request, now, budget);
    if (std::holds_alternative<wire::Error>(outcome)) return false;
    subscription = std::get<delivery::Subscription*>(outcome);
    held.push_back(options.id);
  } else if (gets_values) {
    parts_.exchange.hold(*subscription);
    held.push_back(options.id);
  }

  MqttSession::Subscription& saved = state.subscriptions[options.id];
  saved.options = options;
  if (gets_values) {
    saved.walked_to.emplace();
    saved.is_resumed = false;
  }
  if (gets_values || (changes_cursor && saved.walked_to)) parts_.walks.begin(*subscription);
  return true;
}

// QoS 0 has another kind of cursor than the other two. Returns where the new one keeps the old one's place.
wire::Position MqttSubscriber::close_for_new_qos(MqttConnection& connection,
                                                 delivery::Subscription& subscription, Now now) {
  const store::CursorKey key = subscription.cursor.key();
  const wire::Position place{wire::Position::Kind::offset, subscription.cursor.backlog().frontier()};
  const bool was_live = subscription.cursor.is_live();
  parts_.exchange.close(subscription, true, now);
  // Moving a stored cursor, such as the one in which a device's commands wait, would lose what it is owed.
  const bool has_stored_cursor =
      was_live && connection.session.is_lasting() &&
      (parts_.cursors.find(key) != nullptr ||
       parts_.cursors.find(store::CursorKey::waiting_for_device(key.principal, key.filter)) != nullptr);
  return has_stored_cursor ? wire::Position() : place;
}

void MqttSubscriber::apply(MqttConnection& connection, const messages::MqttUnsubscribe& command, Now now,
                           store::Budget& budget) {
  MqttSession::State& state = connection.session.state;
  for (const uint32_t id : *command.ids) {
    if (delivery::Subscription* subscription = find_open(connection, id)) {
      budget.spend(subscription->cursor.is_durable() ? store::cost::kTransaction : store::cost::kSqlWrite);
      // What a group has sent would go to another member too, were it not waited for.
      if (subscription->cursor.is_group()) {
        parts_.exchange.apply(connection.link, messages::Unsubscribe{id, true, false}, now);
      } else {
        parts_.exchange.close(*subscription, true, now);
      }
    }
    state.subscriptions.erase(id);
  }
  state.are_subscriptions_unsaved = true;
  connection.save_then([](MqttConnection& self) { self.send(messages::MqttUnsubscribed{}); });
}

// A cursor that a PSSP subscription has taken over is that one's now.
void MqttSubscriber::forget_cursors(const MqttSession& session, store::Budget& budget) {
  for (const auto& [id, saved] : session.state.subscriptions) {
    if (!saved.has_own_cursor()) continue;
    delivery::Cursor* cursor = parts_.cursors.find(
        store::CursorKey{session.principal, saved.options.filter, session.client_identifier});
    if (cursor == nullptr || !cursor->members().empty()) continue;
    budget.spend(store::cost::kTransaction);
    parts_.cursors.forget(*cursor);
  }
}

}  // namespace pssp::persistence
