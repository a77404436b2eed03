#pragma once

#include <list>
#include <memory>

#include "broker/persistence/mqtt/mqtt_saver.h"
#include "broker/persistence/retained/walks.h"

namespace pssp::persistence {

// What the MQTT connections use. All of these outlive them.
struct MqttParts {
  store::Store& store;
  delivery::CursorSet& cursors;
  delivery::Exchange& exchange;
  delivery::Outbox& outbox;
  retained::Walks& walks;
  MqttSaver& saver;
  messages::StorageStats& stats;
};

// One connection of an MQTT session, from its admission until it is released. It gives the deliveries their
// packet IDs, keeps them within the one window, and turns the client's answers into the Exchange's.
//
// Whatever waits for the disk holds it weakly, since the connection may end first.
class MqttConnection final : public retained::Courier, public std::enable_shared_from_this<MqttConnection> {
 public:
  enum class Phase : uint8_t {
    admitted,
    waiting,  // Its core has asked it to begin, but an older connection or that one's will is in the way.
    begun,
    ended,  // Or cut. It may still have publishes on their way.
  };

  MqttConnection(const MqttParts& parts, delivery::Session& link, MqttSession& session,
                 messages::MqttAdmit admit)
      : link(link), session(session), terms(std::move(admit.terms)), parts_(parts) {
    if (admit.will) will = std::make_unique<messages::Will>(std::move(*admit.will));
  }

  delivery::Session& link;  // The connection as PSSP's parts know it. It owns this.
  MqttSession& session;
  const messages::MqttTerms terms;

  // ---- MqttSessions keeps these

  Phase phase = Phase::admitted;
  bool has_begun = false;
  bool is_ended_by_stop = false;
  std::unique_ptr<messages::Will> will;  // Until it begins.
  uint64_t credentials = 0;              // Those that it logged in with: see credentials_of().

  // Runs action(*this) once the session as it is now is durable, unless the connection has ended by then.
  template <typename Action>
  void save_then(Action action) {
    parts_.saver.save_then(session, [weak = weak_from_this(), action = std::move(action)] {
      if (const auto self = weak.lock(); self && self->phase == Phase::begun) action(*self);
    });
  }
  template <typename Event>
  void send(Event event) {
    parts_.outbox.send(link.recipient, std::move(event));
  }

  // ---- Outgoing packet IDs

  // After the subscriptions have been resumed: gives up the IDs whose messages are gone.
  void drop_lost_ids();
  // Straight after MqttBegun, so that they are ahead of every delivery.
  void resend_releases();
  void apply(const messages::MqttAnswer& answer, Now now);

  // ---- Incoming QoS 2

  bool has_received(uint16_t packet_id) const { return session.state.received.contains(packet_id); }
  // The publish is the message at `offset` in `append`.
  void note_received(uint16_t packet_id, store::Offset offset, store::Append& append);
  // Its commit has failed.
  void take_back_received(uint16_t packet_id) { session.state.received.erase(packet_id); }
  // Applies a PUBREL, and returns whether its ID was in use.
  bool release_received(uint16_t packet_id) { return session.state.received.erase(packet_id) > 0; }
  // Answers that PUBREL once it is durable. `done` follows the answer.
  void complete(messages::MqttCompleted event, std::function<void()> done);

  // ---- As the session's courier

  bool has_room() const override;
  bool wants(const delivery::Subscription& subscription, const store::Record& record) override;
  bool must_resend(const delivery::Subscription& subscription, store::Offset offset) const override;
  uint64_t carry(delivery::Subscription& subscription, messages::Delivery delivery, const store::RowPtr& row,
                 const store::Record& record, uint64_t least_cost) override;
  uint64_t carry_value(delivery::Subscription& subscription, messages::Delivery delivery,
                       const retained::ValuePtr& value, uint64_t least_cost) override;
  void on_values_sent(delivery::Subscription& subscription) override;
  void on_end(delivery::Subscription& subscription) override;

 private:
  // A delivery that waits until its packet ID is on disk, or that must not overtake one that does.
  struct Held {
    uint32_t subscription_id;
    messages::Delivery delivery;
    std::shared_ptr<const void> owner;
    bool awaits_save;
  };

  MqttSession::Subscription& options_of(const delivery::Subscription& subscription) {
    return session.state.subscriptions.at(subscription.id);
  }
  // Fills in how it goes out, and returns whether that needs a save first.
  bool stamp(delivery::Subscription& subscription, messages::Delivery& delivery, const store::Record& record);
  uint64_t hold(Held held);
  void send_held();
  void settle(const SentIds::Entry& entry, std::optional<uint8_t> refusal, Now now);
  void give_up(uint16_t packet_id);
  void release_when_saved(uint16_t packet_id);
  void note_ids_changed();
  void note_cursor_changed(store::CursorId cursor);

  const MqttParts& parts_;
  std::list<Held> held_;
};

}  // namespace pssp::persistence
