#pragma once

#include "broker/persistence/delivery/exchange.h"
#include "broker/persistence/push/inboxes.h"

namespace pssp::push {

inline bool may_watch(const auth::Principal& principal, std::string_view filter) {
  return principal.may_subscribe(filter) && principal.has_broadcast_grant(filter);
}

// A lease's inbox is its worker's broadcast cursors, one for each filter.
class CursorInboxes : public Inboxes {
 public:
  CursorInboxes(store::Store& store, delivery::Exchange& exchange) : store_(store), exchange_(exchange) {}

  store::Offset end() const override { return store_.log.end(); }
  Position seek(const Lease& lease, store::Offset from, const Now& now) override;

  // Gives the worker the cursors that it lacks, and counts the others as used, so that an app that is woken
  // finds its message. At the principal's limit it changes nothing, and returns the refusal.
  std::optional<wire::Error> open(store::Transaction& transaction, const Lease& lease, const Now& now);

 private:
  // The worker's own, or else the one that waits for its device and that the worker would adopt.
  delivery::Cursor* find_cursor(const Lease& lease, const std::string& filter);

  store::Store& store_;
  delivery::Exchange& exchange_;
};

}  // namespace pssp::push
