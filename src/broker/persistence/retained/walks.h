#pragma once

#include <absl/container/node_hash_map.h>

#include <vector>

#include "broker/persistence/retained/walk.h"

namespace pssp::retained {

// Gives the walks their turns. One that cannot go on waits for its session or its core, and costs nothing.
// It outlives the subscriptions.
class Walks final : private Values::Observer {
 public:
  Walks(store::Store& store, Values& values, Sender& sender, delivery::Exchange& exchange,
        delivery::Outbox& outbox);
  ~Walks() override { values_.set_observer(nullptr); }

  // Holds the subscription until it has been sent the values of this moment. They start once it has been
  // confirmed, and once nobody else holds it and wake() has been called. A walk under way starts again.
  void begin(delivery::Subscription& subscription);
  // The session may have room again, or has ended.
  void wake(messages::SessionId session);

  void advance(Now now, store::Budget& budget);
  // Ask after the outbox has been flushed, which is when a core is found to be backed up.
  bool has_work() const;

 private:
  void on_outdated(const Values::Entry& entry) override;
  void on_erased(const store::Erasure& erasure) override;
  void visit(Walk& walk, Now now, store::Budget& budget);

  store::Committer& committer_;
  Values& values_;
  delivery::Exchange& exchange_;
  delivery::Outbox& outbox_;
  Walk::Shared shared_;
  delivery::Line<Walk> ready_;
  std::vector<delivery::Line<Walk>> awaiting_core_;
  absl::node_hash_map<messages::SessionId, delivery::Line<Walk>> awaiting_session_;
};

}  // namespace pssp::retained
