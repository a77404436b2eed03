#pragma once

#include <absl/container/btree_set.h>

#include <map>

#include "broker/network/session_parts.h"

namespace pssp::network {

// One session's subscriptions, from SUBSCRIBE to UNSUBACK. The persistence thread decides whether each
// exists; this keeps the router in step, and checks the IDs that the client names.
class Subscriptions {
 public:
  // A further SUBSCRIBE waits until one of these has been answered.
  static constexpr size_t kMaxPending = 256;

  Subscriptions(const messages::Terms& terms, SessionParts& parts, SendQueue& queue);

  // The client's frames. They throw a ProtocolViolation, or a json::Error.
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

  // Does what waited for the other cores, or for room in the send queue.
  void advance();
  void end_all();
  // Ends those that the principal's grants no longer allow.
  void end_revoked();

  bool takes_subscribe() const { return pending_ < kMaxPending; }
  bool has_had_any() const { return highest_id_ > 0; }
  // The send queue holds a SUBACK, and some core does not yet route to that subscription.
  bool holds_output() const { return held_for_.has_value(); }
  // The earliest route change for which advance() has to be called, once it is in force.
  std::optional<ChangeNumber> awaited_change() const;
  // Whether advance() has something to do once the socket has taken more.
  bool awaits_room() const { return congested_ || !owing_gaps_.empty(); }

 private:
  struct Entry {
    Entry(uint32_t id, SendQueue& queue, io::Line<Subscription>& owing_gaps)
        : subscription(id, queue, owing_gaps) {}

    Subscription subscription;
    std::unique_ptr<Interest> requested;  // What it asked for, until the persistence thread has answered.
    uint64_t last_delivery_id = 0;
    std::optional<ChangeNumber> withdrawal;  // Set by its first UNSUBSCRIBE.
    uint32_t unsubacks_due = 0;              // They are sent once the withdrawal is in force.
    // The client has been told that its grant is gone. The next Unsubscribed answers the core's own command.
    bool is_revoked = false;
  };
  using Entries = std::map<uint32_t, Entry>;  // By subscription ID.

  // Returns false if the delivery is over, so that there is nothing to tell the persistence thread.
  bool check_delivery(uint32_t subscription_id, uint64_t delivery_id) const;
  void end(Entries::iterator position);
  void send_refusal(uint32_t id, wire::Error error);
  void send_unsuback(uint32_t id);

  const messages::Terms& terms_;
  messages::Counters& counters_;
  Router& router_;
  StorageFeed& storage_;
  SendQueue& queue_;

  io::Line<Subscription> owing_gaps_;
  Entries entries_;
  // The entries whose UNSUBACKs wait for the other cores, as their withdrawal and their ID.
  absl::btree_set<std::pair<ChangeNumber, uint32_t>> leaving_;
  std::optional<ChangeNumber> held_for_;  // No output leaves until this is in force.
  uint32_t highest_id_ = 0;
  uint32_t pending_ = 0;    // How many entries the persistence thread has not answered.
  bool congested_ = false;  // What the other cores have been told about this session's members of groups.
};

}  // namespace pssp::network
