#pragma once

#include <map>

#include "broker/messages/terms.h"
#include "broker/network/router.h"
#include "broker/network/storage_feed.h"

namespace pssp::network {

// What a session works with on its core. It outlives the sessions.
struct Services {
  Resources& resources;
  Router& router;
  StorageFeed& storage;
};

// One session's subscriptions, from SUBSCRIBE to UNSUBACK. The persistence thread decides whether each
// exists; this keeps the router in step, and checks the IDs that the client names.
class Subscriptions {
 public:
  // A further SUBSCRIBE waits until one of these has been answered.
  static constexpr size_t kMaxPending = 256;

  Subscriptions(const messages::Terms& terms, const Services& services, Outbox& outbox)
      : terms_(terms), services_(services), outbox_(outbox) {}

  // The client's frames. They throw a Failure for what is a protocol_error.
  void on_subscribe(std::string_view body);
  void on_unsubscribe(std::string_view body);
  void on_ack(std::string_view body);
  void on_nack(std::string_view body, uint8_t flags);
  void on_wait(std::string_view body);

  // The persistence thread's events.
  void on_subscribed(const messages::Subscribed& event);
  void on_refused(uint32_t id, wire::Error error);
  void on_unsubscribed(uint32_t id);
  void on_deliveries(const messages::Deliveries& range, const messages::EventBatch& batch);

  // Does what waited for the other cores, or for room in the outbox.
  void advance();
  void end_all();

  bool takes_subscribe() const { return pending_ < kMaxPending; }
  bool has_had_any() const { return highest_id_ > 0; }
  // The outbox holds a SUBACK, and some core does not yet route to that subscription.
  bool holds_output() const { return awaited_change_ != 0; }
  bool awaits_mesh() const { return holds_output() || leaving_ > 0; }

 private:
  struct Entry {
    Entry(uint32_t id, Outbox& outbox) : subscriber(id, outbox) {}

    Subscriber subscriber;
    std::unique_ptr<auth::Grant> requested;  // Until the persistence thread has answered.
    uint64_t last_delivery_id = 0;
    bool unsubscribing = false;
    ChangeNumber withdrawal = 0;
    uint64_t unsubacks_due = 0;  // Once the withdrawal is in force.
  };
  using Entries = std::map<uint32_t, Entry>;

  // False if there is nothing to tell the persistence thread.
  bool check_delivery(uint32_t subscription_id, uint64_t delivery_id) const;
  Entries::iterator end(Entries::iterator position);
  void send_unsuback(uint32_t id);

  const messages::Terms& terms_;
  const Services& services_;
  Outbox& outbox_;
  Entries entries_;
  uint32_t highest_id_ = 0;
  uint32_t pending_ = 0;
  uint32_t leaving_ = 0;  // Entries with UNSUBACKs due.
  bool congested_ = false;
  ChangeNumber awaited_change_ = 0;
  uint64_t drops_reported_ = 0;
};

}  // namespace pssp::network
