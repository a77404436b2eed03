#pragma once

#include <absl/container/btree_map.h>
#include <absl/container/flat_hash_map.h>

#include <memory>
#include <optional>

#include "broker/persistence/delivery/exchange.h"
#include "broker/persistence/mqtt/mqtt_sessions.h"
#include "broker/persistence/presence.h"

namespace pssp::persistence {

// An admitted connection, as the persistence thread knows it.
struct Session : delivery::Session {
  std::optional<store::ProducerKey> producer;
  store::Mark mark;  // The producer's, with the publishes that are on their way to the disk.
  uint64_t last_publish_id = 0;
  std::optional<uint64_t> resend_from;  // After storage_full, the publishId that must come next.
  uint64_t publishes_answered = 0;
  uint32_t publishes_in_commits = 0;  // They have been numbered, and wait for a commit to end.
  uint64_t noted_in_commit = 0;       // The last commit, as Ingest counts them, that has a note of its mark.
  std::shared_ptr<MqttConnection> mqtt;  // Null for PSSP.

  // False if it was abandoned on its way there, and its core may have stopped.
  bool has_core = true;
  // Whatever it still sends is discarded.
  bool is_cut = false;
  // Towards limits.connections_per_principal: until it ends, is cut or is taken over.
  bool is_counted = true;
  // Set when it has ended. It is released once this many have been answered.
  std::optional<uint64_t> publishes_in_all;
};

// Every session, from its admission until its core has been told that nothing more will come.
class Sessions {
 public:
  Sessions(store::Store& store, const delivery::Settings& settings, delivery::Exchange& exchange,
           delivery::Outbox& outbox, Presence& presence, retained::Walks& walks, MqttSessions& mqtt)
      : store_(store),
        settings_(settings),
        exchange_(exchange),
        outbox_(outbox),
        presence_(presence),
        walks_(walks),
        mqtt_(mqtt) {}

  Session* find(messages::SessionId id);

  // Admitted or NotAdmitted. An Admitted goes through complete() before it is sent.
  messages::ControlReply admit(const messages::Admit& request, Now now);
  // Once the commits that were in flight at the admission have ended, so that the producer's mark is final.
  void complete(messages::Admitted& admitted);
  void abandon(messages::SessionId id, Now now);

  void cut(Session& session, Now now);
  messages::Cut cut_all(const std::string& client_id, wire::Error error, Now now);
  // The principal's sessions stay, and are held to its new grants from here on.
  messages::Regrant regrant(auth::Principal principal);
  // The principal has been deleted, and its MQTT sessions go with it.
  void forget_principal(int64_t principal) { mqtt_.forget_principal(principal); }
  void forget_presence(const std::string& client_id) { presence_.forget(client_id); }

  // Both may release the session, which destroys it.
  void end(Session& session, const messages::SessionEnded& ending, Now now);
  void note_answer(Session& session) {
    if (++session.publishes_answered == session.publishes_in_all) release(session);
  }

 private:
  // The sessions of one client ID, until they are released: one that has ended may have publishes on their
  // way.
  struct Client {
    absl::btree_map<messages::SessionId, Session*> sessions;
    size_t connected = 0;  // They have not ended.
    size_t counted = 0;    // See Session::is_counted.
  };

  // The session that a new one with the same producerId or Client Identifier takes over, or null.
  Session* find_replaced(const Session& session, const messages::Admit& request);
  messages::Cut replace(Session& older, Now now);
  void uncount(Session& session);
  void end_subscriptions(Session& session, bool lost, Now now);
  void release(Session& session);

  store::Store& store_;
  const delivery::Settings& settings_;
  delivery::Exchange& exchange_;
  delivery::Outbox& outbox_;
  Presence& presence_;
  retained::Walks& walks_;
  MqttSessions& mqtt_;
  absl::flat_hash_map<messages::SessionId, std::unique_ptr<Session>> by_id_;
  absl::flat_hash_map<std::string, Client> by_client_id_;
  absl::flat_hash_map<std::string, Session*>
      by_producer_;  // By ProducerKey::packed(). Never one that is cut.
};

}  // namespace pssp::persistence
