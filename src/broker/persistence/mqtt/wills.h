#pragma once

#include <absl/container/node_hash_map.h>

#include <deque>

#include "broker/persistence/mqtt/mqtt_saver.h"
#include "broker/persistence/retained/relay.h"

namespace pssp::persistence {

// The will's message as it is published at this time. Its content stays the will's.
store::Record message_of(const SavedWill& will, uint64_t unix_us);

// The wills of MQTT sessions, from CONNECT until each is published or cancelled. One at QoS 1 or 2 is stored
// with a note that spends it, so that a crash neither loses nor repeats it.
class Wills {
 public:
  // Hears that the session has no will any more, unless that is by cancel().
  using OnSpent = std::function<void(MqttSession&)>;

  // A will that is ready to be stored.
  struct Due {
    const SavedWill& will;
    const auth::PackedPrincipal& principal;
  };

  Wills(store::Store& store, MqttSaver& saver, retained::Relay& relay, OnSpent on_spent)
      : store_(store), saver_(saver), relay_(relay), on_spent_(std::move(on_spent)) {}

  // The session has no will, and stays where it is in memory while it has one.
  void add(MqttSession& session, uint64_t origin, uint64_t credentials, messages::Will message);
  void restore(MqttSession& session, SavedWill&& will);

  // ---- These do nothing for a session without a will, or whose will is on its way already.

  // The will is published when its delay has passed.
  void start_delay(MqttSession& session, Now now);
  void publish_now(MqttSession& session, Now now);
  void cancel(MqttSession& session);

  // As cancel(), but it also stops a will that waits for a commit.
  void revoke(MqttSession& session);

  void step(Now now, store::Budget& budget);
  Instant next_deadline() const { return delays_.next_deadline(); }
  // Whether the will's time has come, so that it is too late for its client to return.
  bool is_due(const MqttSession& session, Now now) const;

  // ---- A commit takes a bounded number of the wills that are due. Only one such commit is in flight.

  bool is_ready() const { return !due_.empty() && being_stored_ == 0; }
  size_t bytes() const;
  // `add` stores the will's message with its WillNote, or returns false if a limit forbids that.
  void add_to_commit(const std::function<bool(const Due&)>& add);
  void on_stored();
  // Storage is full. The wills wait for room, but for those whose clients have returned and wait for them.
  void on_failed(Now now);

 private:
  struct Entry {
    Entry(SavedWill will, MqttSession& session, io::TimerQueue<Entry*>& delays)
        : will(std::move(will)), session(session), delay(delays, this) {}

    SavedWill will;
    MqttSession& session;
    io::Timer<Entry*> delay;
    // Set while it waits for a commit, unless it is revoked.
    std::unique_ptr<auth::PackedPrincipal> principal;
    bool is_on_its_way = false;
  };

  // Null unless the session has a will that is not yet on its way.
  Entry* find_waiting(const MqttSession& session);
  size_t commit_count() const;
  void publish(Entry& entry, Now now);
  // These destroy the entry.
  void on_relayed(Entry& entry);
  void drop(Entry& entry);
  void spend(Entry& entry);
  void remove(Entry& entry);

  store::Store& store_;
  MqttSaver& saver_;
  retained::Relay& relay_;
  OnSpent on_spent_;
  io::TimerQueue<Entry*> delays_;
  absl::node_hash_map<int64_t, Entry> by_id_;
  std::deque<Entry*> due_;
  size_t being_stored_ = 0;  // How many at the front of due_.
  log::RateLimited warnings_;
};

}  // namespace pssp::persistence
