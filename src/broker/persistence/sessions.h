#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "broker/persistence/delivery/exchange.h"
#include "broker/persistence/presence.h"

namespace pssp::persistence {

// An admitted connection, as the persistence thread knows it.
struct Session : delivery::Subscriber {
  std::string producer_id;
  uint64_t stored_publish_id = 0;  // The producer's mark.
  uint64_t last_publish_id = 0;
  uint64_t resend_from = 0;  // After storage_full, the publishId that must come next.
  uint64_t publishes_received = 0;

  // False if it was abandoned on its way there, and its core may have stopped.
  bool has_core = true;
  // Whatever it still sends is discarded.
  bool is_cut = false;
  // Set when it has ended. It is released once this many have been received and answered.
  std::optional<uint64_t> publishes_in_all;
};

class Sessions {
 public:
  Sessions(store::Store& store, delivery::Exchange& exchange, delivery::Outbox& outbox, Presence& presence)
      : store_(store), exchange_(exchange), outbox_(outbox), presence_(presence) {}

  Session* find(messages::SessionId id);

  // Between commits, so that the producer's mark is final.
  messages::ControlReply admit(const messages::Admit& request, Now now);
  void abandon(messages::SessionId id, Now now);

  void cut(Session& session, Now now);
  messages::Cut cut_all(const std::string& client_id, wire::Error error, Now now);

  void end(Session& session, const messages::SessionEnded& ending, Now now);
  // After each commit: forgets the ended sessions whose publishes have all been answered.
  void release_ended();

 private:
  store::Store& store_;
  delivery::Exchange& exchange_;
  delivery::Outbox& outbox_;
  Presence& presence_;
  absl::flat_hash_map<messages::SessionId, std::unique_ptr<Session>> by_id_;
  // Until they are released, since an ended session may still have publishes on their way.
  absl::flat_hash_map<std::string, std::vector<Session*>> by_client_id_;
  std::vector<Session*> ended_;
};

}  // namespace pssp::persistence
