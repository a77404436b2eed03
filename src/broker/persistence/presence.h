#pragma once

#include <absl/container/flat_hash_set.h>

#include <deque>
#include <string>

#include "broker/persistence/store/store.h"

namespace pssp::persistence {

// The messages on $presence/<clientId>. Each commits together with the table of who is online, so that after
// a crash exactly those whose last word was "online" are reported offline.
class Presence {
 public:
  explicit Presence(store::Store& store) : store_(store) {}

  // At the start, for those who were online when the broker last ran.
  void report_all_offline();

  void report_online(const std::string& client_id);
  // Does nothing for a client that was not reported online.
  void report_offline(const std::string& client_id, std::string_view reason);

  // ---- The next commit takes a bounded number of what is waiting.

  bool empty() const { return waiting_.empty(); }
  size_t bytes() const;
  void add_to(store::Log::Append& append) const;
  void write(store::Transaction& transaction);

 private:
  struct Change {
    std::string client_id;
    bool online;
    ByteBuffer content;
  };

  void report(const std::string& client_id, bool online, std::string_view reason);
  size_t batch_size() const;

  store::Store& store_;
  absl::flat_hash_set<std::string> online_;
  std::deque<Change> waiting_;
};

}  // namespace pssp::persistence
