#pragma once

#include <absl/container/flat_hash_map.h>

#include <deque>
#include <list>

#include "broker/persistence/push/notifier.h"
#include "broker/persistence/sessions.h"

namespace pssp::persistence {

// Applies the sessions' commands, each session's in order.
//
// Acknowledgements and credit are cheap, and are applied as they come. The others are parked once the turn's
// budget is spent, and the sessions with parked commands then take turns, so that a storm of them holds up
// neither a commit nor another session.
class Commands {
 public:
  // `push` is null while push is off.
  Commands(Sessions& sessions, delivery::Exchange& exchange, delivery::Outbox& outbox, retained::Walks& walks,
           MqttSessions& mqtt, push::Notifier* push)
      : sessions_(sessions), exchange_(exchange), outbox_(outbox), walks_(walks), mqtt_(mqtt), push_(push) {}

  void take(messages::Command command, Now now, store::Budget& budget);
  bool has_parked() const { return !parked_.empty(); }
  void apply_parked(Now now, store::Budget& budget);
  // Before the session's publishes are stored, since those must follow the commands that it sent earlier.
  void apply_parked(messages::SessionId session, Now now);

 private:
  void apply(const messages::Command& command, Now now, store::Budget& budget);
  wire::Outcome perform(const Session& session, const json::Object& request, Now now);

  Sessions& sessions_;
  delivery::Exchange& exchange_;
  delivery::Outbox& outbox_;
  retained::Walks& walks_;
  MqttSessions& mqtt_;
  push::Notifier* push_;
  absl::flat_hash_map<messages::SessionId, std::list<messages::Command>> parked_;
  size_t parked_commands_ = 0;
  std::deque<messages::SessionId> rotation_;  // May also name sessions that have nothing parked any more.
};

}  // namespace pssp::persistence
