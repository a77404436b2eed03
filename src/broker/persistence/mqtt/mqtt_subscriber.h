#pragma once

#include "broker/persistence/mqtt/mqtt_connection.h"

namespace pssp::persistence {

// Keeps the subscriptions of MQTT sessions in step with those of the Exchange. A lasting session has stored
// cursors, named by its Client Identifier as a workerID would name them. A passing one has cursors in memory.
class MqttSubscriber {
 public:
  explicit MqttSubscriber(const MqttParts& parts) : parts_(parts) {}

  // Opens those of the session's subscriptions that are still authorized, and answers MqttBegin.
  void resume(MqttConnection& connection, bool is_session_present, Now now, store::Budget& budget);
  void apply(MqttConnection& connection, const messages::MqttSubscribe& command, Now now,
             store::Budget& budget);
  void apply(MqttConnection& connection, const messages::MqttUnsubscribe& command, Now now,
             store::Budget& budget);
  // Deletes the broadcast cursors of a lasting session that has no subscription open.
  void forget_cursors(const MqttSession& session, store::Budget& budget);

 private:
  using Options = messages::MqttSubscription;

  static wire::Subscribe request_for(const MqttConnection& connection, const Options& options);
  static bool authorize_again(const MqttConnection& connection, Options& options);
  // The subscription is held, until the connection has been answered.
  wire::OrError<delivery::Subscription*> open(MqttConnection& connection, const wire::Subscribe& request,
                                              Now now, store::Budget& budget);
  // Adds the subscription's ID to `held` if it holds it. False if it is refused.
  bool subscribe(MqttConnection& connection, const Options& options, std::vector<uint32_t>& held, Now now,
                 store::Budget& budget);
  wire::Position close_for_new_qos(MqttConnection& connection, delivery::Subscription& subscription, Now now);
  void release(MqttConnection& connection, const std::vector<uint32_t>& held);

  const MqttParts& parts_;
  log::RateLimited warnings_;
};

}  // namespace pssp::persistence
