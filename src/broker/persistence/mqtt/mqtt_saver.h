#pragma once

#include <absl/container/btree_set.h>
#include <absl/container/flat_hash_map.h>

#include <deque>
#include <functional>

#include "broker/persistence/delivery/cursor_set.h"
#include "broker/persistence/mqtt/mqtt_tables.h"

namespace pssp::persistence {

// Brings the changes to MQTT sessions and wills into SQLite, in one transaction a turn however many there
// are. It lives on the reserve when the disk is full, and whoever waits for it waits until there is room.
class MqttSaver {
 public:
  MqttSaver(store::Store& store, delivery::CursorSet& cursors)
      : store_(store), cursors_(cursors), tables_(store.database) {}

  // At the start. Each session that `take` returns is lasting from then on, as after add().
  void load(const std::function<MqttSession&(int64_t principal, std::string client_identifier)>& take,
            const std::function<void(SavedWill)>& take_will);

  // Makes a session lasting, or passing. A lasting one must stay where it is in memory.
  void add(MqttSession& session);
  void erase(MqttSession& session);

  int64_t next_will_id() { return ++last_will_id_; }
  // The will stays where it is in memory until one of the next two is called.
  void add_will(const SavedWill& will) { new_wills_.emplace(will.id, &will); }
  void erase_will(int64_t id);
  // For a will whose row is deleted later, or by a commit's note.
  void forget_will(int64_t id) { new_wills_.erase(id); }

  // `action` runs once the session as it is now, and every change to the wills so far, is durable. Actions
  // run in the order given. For a passing session with nothing ahead of it, no transaction is made.
  void save_then(MqttSession& session, std::function<void()> action);
  // For a change that may be lost in a crash. It is saved with the next round of cursors.
  void save_soon(const MqttSession& session) {
    if (session.is_lasting()) changed_.insert(session.state.row);
  }

  void step(Now now, store::Budget& budget);
  Instant next_deadline() const;
  // False if the disk is full.
  bool save_all();

 private:
  struct Job {
    int64_t row;
    std::function<void()> action;
  };

  bool has_work() const {
    return !jobs_.empty() || !new_wills_.empty() || !erased_wills_.empty() || !erased_rows_.empty();
  }
  void queue_changed();
  bool save_some(store::Budget& budget);
  bool write(const std::vector<MqttSession*>& sessions, store::Budget& budget);

  store::Store& store_;
  delivery::CursorSet& cursors_;
  MqttTables tables_;
  int64_t last_row_ = 0;
  int64_t last_will_id_ = 0;
  absl::flat_hash_map<int64_t, MqttSession*> by_row_;

  std::deque<Job> jobs_;
  absl::btree_set<int64_t> changed_;
  // Sessions from changed_, which are saved with what the jobs leave of the budget.
  std::deque<int64_t> round_;
  absl::btree_map<int64_t, const SavedWill*> new_wills_;
  std::vector<int64_t> erased_wills_;
  std::vector<int64_t> erased_rows_;
  Instant next_round_;
  Instant retry_at_;
};

}  // namespace pssp::persistence
