#pragma once

#include <absl/container/flat_hash_map.h>

#include <boost/intrusive/list.hpp>
#include <memory>
#include <optional>

#include "broker/persistence/delivery/exchange.h"
#include "broker/persistence/mqtt/mqtt_sessions.h"
#include "broker/persistence/presence.h"
#include "common/base/keyed_set.h"

namespace pssp::persistence {

// An admitted connection, as the persistence thread knows it.
struct Session : delivery::Session {
  const store::ProducerKey* producer = nullptr;  // Null without a producerId. store::ProducerMarks holds it.
  store::Mark mark;  // The producer's, with the publishes that are on their way to the disk.
  uint64_t last_publish_id = 0;
  std::optional<uint64_t> resend_from;  // After storage_full, the publishId that must come next.
  uint64_t publishes_answered = 0;
  uint64_t noted_in_commit = 0;  // The last commit, as Ingest counts them, that has a note of its mark.
  std::shared_ptr<MqttConnection> mqtt;  // Null for PSSP.

  uint32_t publishes_in_commits = 0;  // They have been numbered, and wait for a commit to end.
  // False if it was abandoned on its way there, and its core may have stopped.
  bool has_core = true;
  // Whatever it still sends is discarded.
  bool is_cut = false;
  // Towards limits.connections_per_principal: until it ends, is cut or is taken over.
  bool is_counted = true;
  // Set when it has ended. It is released once this many have been answered.
  std::optional<uint64_t> publishes_in_all;
  boost::intrusive::list_member_hook<> among_clients_sessions;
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
  messages::Regrant regrant(const auth::Principal& principal);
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
    boost::intrusive::list<Session,
                           boost::intrusive::member_hook<Session, boost::intrusive::list_member_hook<>,
                                                         &Session::among_clients_sessions>,
                           boost::intrusive::constant_time_size<false>>
        sessions;            // Never empty.
    uint32_t connected = 0;  // They have not ended.
    uint32_t counted = 0;    // See Session::is_counted.
  };

  static std::string_view client_id_of(const Client& client) {
    return client.sessions.front().principal->client_id;
  }
  static std::string_view producer_of(const Session& session) { return session.producer->packed(); }

  // Null if it has no session.
  Client* find_client(std::string_view client_id);
  void add_to_client(Session& session);
  // The session that a new one with the same producerId or Client Identifier takes over, or null.
  Session* find_replaced(const messages::Admit& request);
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
  KeyedSet<std::unique_ptr<Client>, client_id_of> clients_;
  KeyedSet<Session*, producer_of> by_producer_;  // Never one that is cut.
};

}  // namespace pssp::persistence
