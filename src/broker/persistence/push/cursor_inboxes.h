#pragma once

#include "broker/persistence/delivery/cursor_set.h"
#include "broker/persistence/push/inboxes.h"

namespace pssp::push {

inline bool may_watch(const auth::PackedPrincipal& principal, std::string_view filter) {
  return principal.may_subscribe(filter) && principal.has_broadcast_grant(filter);
}

// A lease's inbox is its worker's broadcast cursors, one for each filter.
class CursorInboxes : public Inboxes {
 public:
  CursorInboxes(store::Store& store, const delivery::Settings& settings, delivery::CursorSet& cursors)
      : store_(store), settings_(settings), cursors_(cursors) {}

  store::Offset end() const override { return store_.log.end(); }
  Position seek(const Lease& lease, store::Offset from, const Now& now) override;

  // The refusal, if the cursors that the worker lacks would take the principal past its limit.
  std::optional<wire::Error> check_limit(const Lease& lease);
  // Gives the worker the cursors that it lacks, and counts the others as used, so that an app that is woken
  // finds its message.
  void open(store::Transaction& transaction, const Lease& lease, const Now& now);

 private:
  // The worker's own, or else the one that waits for its device and that the worker would adopt.
  delivery::Cursor* find_cursor(const Lease& lease, const std::string& filter);

  store::Store& store_;
  const delivery::Settings& settings_;
  delivery::CursorSet& cursors_;
};

}  // namespace pssp::push
