#pragma once

#include <list>
#include <map>

#include "broker/network/mqtt/subscription.h"
#include "common/mqtt/packets.h"

namespace pssp::network {

// One MQTT connection's subscriptions, from SUBSCRIBE or resuming to UNSUBACK. The client names them by their
// Topic Filters and the persistence thread by IDs. This authorizes them, and keeps the router in step.
class MqttSubscriptions {
 public:
  // A further SUBSCRIBE or UNSUBSCRIBE waits while this many packets, or this many filters, are unanswered.
  static constexpr size_t kMaxPendingPackets = 256;
  static constexpr size_t kMaxPendingFilters = 4096;

  MqttSubscriptions(const messages::Terms& terms, SessionParts& parts, SessionRoutes& routes,
                    MqttOutput& output)
      : terms_(terms), parts_(parts), routes_(routes), output_(output) {}

  // ---- The client's packets

  bool takes_packet() const {
    return subscribes_.size() + unsubscribes_.size() < kMaxPendingPackets &&
           pending_filters_ < kMaxPendingFilters;
  }
  // Whether an unanswered SUBSCRIBE has one of these filters. If so, the packet has to wait for its outcome.
  bool has_pending(const mqtt::FilterList& packet) const;
  void on_subscribe(const mqtt::FilterList& packet, Instant now);
  void on_unsubscribe(const mqtt::FilterList& packet);

  // ---- The persistence thread's events

  void resume(const std::vector<messages::MqttSubscription>& subscriptions);
  void on_subscribed(const messages::MqttSubscribed& event, Instant now);
  void on_unsubscribed();
  void on_deliveries(const messages::Deliveries& range, const messages::EventBatch& batch);
  void on_gap(const messages::Gap& gap);
  void on_dropped(uint32_t id);

  // Does what waited for the other cores, or for room in the send queue.
  void advance();
  void end_all();

  bool awaits_suback() const { return !subscribes_.empty(); }
  bool has_had_any() const { return highest_id_ > 0; }
  // Whether the client believes that it has this subscription, or is about to.
  bool is_wanted(uint32_t id) const;
  // The refusal for a subscription that the principal's grants no longer allow, if there is one.
  std::optional<wire::Error> find_revoked() const;
  // Holds each subscription to its grant's present notBefore.
  void follow_grants();

 private:
  enum class Stage : uint8_t {
    requested,  // Its first SUBSCRIBE is unanswered.
    changing,   // It is routed, and another SUBSCRIBE for it is unanswered.
    routed,
    withdrawn,  // It still takes the deliveries that were on their way.
  };

  struct Entry {
    Entry(uint32_t id, std::string text, Interest granted, SessionRoutes& routes, MqttOutput& output)
        : subscription(id, std::move(text), routes, output), interest(std::move(granted)) {}

    MqttSubscription subscription;
    const Interest interest;
    ChangeNumber withdrawal = 0;
    Stage stage = Stage::requested;
  };

  // A filter of a packet that has been passed on to the persistence thread.
  struct Change {
    uint32_t id;
    uint32_t position;  // In the packet.
    MqttSubscription::Options options;
  };

  // A SUBSCRIBE or UNSUBSCRIBE on its way to its answer.
  struct Pending {
    uint16_t packet_id;
    std::vector<mqtt::Reason> reasons;
    std::vector<Change> changes;
    std::string problem;  // Why the first filter that failed did.
  };

  // The group that `request` joins, or "" for broadcast.
  wire::OrError<std::string> authorize(const mqtt::FilterRequest& request) const;
  // The ID of the subscription to `request`'s filter, which is added if there is none.
  uint32_t enter(const mqtt::FilterRequest& request, std::string share_group);
  Entry& add(uint32_t id, std::string_view text, const Interest& interest);
  void route(Entry& entry, const MqttSubscription::Options& options);
  void refuse(Pending& pending, size_t position, std::string_view text, const wire::Error& error,
              Instant now);
  void withdraw(Entry& entry);
  void end(uint32_t id);
  void deliver(Entry* entry, const messages::Delivery& delivery, const SharedContent& content);
  void send_suback(const Pending& pending);
  void send_unsuback(const Pending& pending);

  const messages::Terms& terms_;
  SessionParts& parts_;
  SessionRoutes& routes_;
  MqttOutput& output_;
  std::map<uint32_t, Entry> entries_;         // By ID.
  std::map<std::string_view, uint32_t> ids_;  // By text, of the entries that are not withdrawn.
  std::list<Pending> subscribes_;
  std::list<Pending> unsubscribes_;
  uint32_t pending_filters_ = 0;
  uint32_t highest_id_ = 0;
};

}  // namespace pssp::network
