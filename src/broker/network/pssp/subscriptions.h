#pragma once

#include <map>

#include "broker/network/pssp/subscription.h"
#include "broker/network/session_parts.h"
#include "broker/network/session_routes.h"

namespace pssp::network {

// One session's subscriptions, from SUBSCRIBE to UNSUBACK. The persistence thread decides whether each
// exists; this keeps the router in step, and checks the IDs that the client names.
class PsspSubscriptions {
 public:
  // A further SUBSCRIBE waits until one of these has been answered.
  static constexpr size_t kMaxPending = 256;

  PsspSubscriptions(const messages::Terms& terms, SessionParts& parts, SessionRoutes& routes)
      : terms_(terms), parts_(parts), routes_(routes) {}

  // The client's frames. They throw a ProtocolViolation, or a json::Error.
  void on_subscribe(std::string_view body, Instant now);
  void on_unsubscribe(std::string_view body);
  void on_ack(std::string_view body);
  void on_nack(std::string_view body, uint8_t flags);
  void on_wait(std::string_view body);

  // The persistence thread's events.
  void on_subscribed(const messages::Subscribed& event);
  void on_refused(uint32_t id, const wire::Error& error, Instant now);
  // `of` is the member of that name in END.
  void on_end(uint32_t id, std::string_view of);
  void on_unsubscribed(uint32_t id);
  void on_dropped(uint32_t id);
  void on_deliveries(const messages::Deliveries& range, const messages::EventBatch& batch);

  // Does what waited for the other cores, or for room in the send queue.
  void advance();
  void end_all();
  // Ends those that the principal's grants no longer allow.
  void end_revoked();

  bool takes_subscribe() const { return pending_ < kMaxPending; }
  bool has_had_any() const { return highest_id_ > 0; }

 private:
  struct Entry {
    Entry(uint32_t id, SessionRoutes& routes) : subscription(id, routes.queue(), routes.owing_gaps()) {}

    PsspSubscription subscription;
    std::unique_ptr<Interest> interest;  // Null once the router has it.
    uint64_t last_delivery_id = 0;
    ChangeNumber withdrawal = 0;  // Only if `is_withdrawn`.
    uint32_t unsubacks_due = 0;   // They are sent once the withdrawal is in force.
    bool is_pending = true;       // The persistence thread has not answered its SUBSCRIBE.
    bool is_live = true;          // It wants QoS 0 messages.
    bool is_withdrawn = false;    // By its first UNSUBSCRIBE, or by being revoked.
    // The client has been told that its grant is gone. The next Unsubscribed answers the core's own command.
    bool is_revoked = false;
  };
  using Entries = std::map<uint32_t, Entry>;  // By subscription ID.

  // Returns false if the delivery is over, so that there is nothing to tell the persistence thread.
  bool check_delivery(uint32_t subscription_id, uint64_t delivery_id) const;
  // Null if the client has been told that the subscription is over.
  Entry* find(uint32_t id);
  void end(Entries::iterator position);
  void send_refusal(uint32_t id, wire::Error error);
  void send_unsuback(uint32_t id);

  const messages::Terms& terms_;
  SessionParts& parts_;
  SessionRoutes& routes_;
  Entries entries_;
  uint32_t highest_id_ = 0;
  uint32_t pending_ = 0;  // How many entries the persistence thread has not answered.
};

}  // namespace pssp::network
