#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <list>
#include <string>

#include "broker/persistence/retained/values.h"

namespace pssp::persistence {

// The messages on $presence/<clientId>. Each commits with a note for the table of who is online, so that
// after a crash exactly those whose last word was "online" are reported offline.
class Presence {
 public:
  // At the start, for those who were online when the broker last ran and have not been erased.
  void report_all_offline(store::Store& store, const retained::Values& values);

  void report_online(const std::string& client_id);
  // Does nothing for a client that was not reported online. `reason` is static text.
  void report_offline(const std::string& client_id, std::string_view reason);
  // The client's presence has been erased with its principal, so nothing more is said of it.
  void forget(const std::string& client_id);

  // ---- A commit takes a bounded number of the changes that wait. Only one such commit is in flight.

  bool is_ready() const { return !waiting_.empty() && being_stored_.empty(); }
  // At most.
  size_t bytes() const;
  void add_to(store::Append& append);
  void on_stored() { being_stored_.clear(); }
  void on_failed();

 private:
  struct Change {
    std::string client_id;
    bool is_online;
    std::string_view reason;
    bool is_erased = false;
  };

  void report(Change change);

  absl::flat_hash_set<std::string> online_;
  std::list<Change> waiting_;
  std::list<Change> being_stored_;
  // The changes that came when too many were waiting already, by client.
  absl::flat_hash_map<std::string, std::list<Change>::iterator> excess_;
};

}  // namespace pssp::persistence
