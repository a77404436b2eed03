#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>

#include "client/monitor.h"
#include "client/publish_queue.h"
#include "client/spool.h"

namespace pssp::client {

// The spool thread: writes publishes to the device's disk, and feeds them from there to the queue.
// All that arrives during one sync shares the next.
class Spooler {
 public:
  // Both are called with the lock.
  struct Listener {
    std::function<void(PublishOutcome)> on_outcome;
    std::function<void(const Error&)> on_failure;
  };

  // Opens the spool. Throws pssp::Error.
  Spooler(Monitor& monitor, ReliableQueue& queue, const ClientOptions& options, Listener listener);

  // The thread's body. Once the client has ended, it writes what it has accepted and closes the file.
  void run();

  // The rest needs the lock.

  // Returns the message's ID. Throws spool_full.
  uint64_t add(const Publication& publication, PublishObserver observer);
  // Until that message is on the device's disk. Throws if it never will be.
  void wait_until_written(Lock& lock, uint64_t publish_id);

  const std::string& producer_id() const { return producer_id_; }
  uint64_t last_id() const { return saved_.last_id; }
  size_t unwritten_bytes() const { return unwritten_bytes_; }
  // Counts of messages, those of earlier runs included. They retire in order.
  uint64_t added() const { return added_; }
  uint64_t retired() const { return retired_; }

  // Throws a retryable error if the session must begin again under another producer ID.
  void on_connected(uint64_t mark);
  void on_disconnected() { is_online_ = false; }
  // Fails the observers. The messages stay in the spool.
  void on_ended(const Error& reason);

 private:
  struct Fed {
    uint64_t publish_id = 0;
    size_t counted_bytes = 0;
    bool is_settled = false;
  };

  Spool::Progress wanted_progress() const;
  bool must_commit() const;
  bool must_feed() const;
  // These two release the lock while they use the file.
  void commit(Lock& lock);
  void feed(Lock& lock);
  void on_answered(uint64_t publish_id, const PublishResult& result);

  Monitor& monitor_;
  ReliableQueue& queue_;
  const ClientOptions& options_;
  const Listener listener_;
  std::unique_ptr<Spool> spool_;  // The spool thread's alone.
  std::condition_variable has_work_;
  std::optional<Error> failure_;

  Spool::Progress saved_;
  std::string producer_id_;
  uint64_t last_accepted_id_ = 0;
  uint64_t used_bytes_ = 0;
  uint64_t added_ = 0;
  uint64_t retired_ = 0;
  bool is_online_ = false;

  std::vector<Spool::Row> unwritten_;
  size_t unwritten_bytes_ = 0;
  std::map<uint64_t, PublishObserver> observers_;

  std::deque<Fed> fed_;
  size_t fed_bytes_ = 0;
  uint64_t fed_through_ = 0;
  uint64_t settled_through_ = 0;
  Instant delete_at_ = kNever;  // When the settled messages get a commit of their own.
  bool last_was_expired_ = false;
};

}  // namespace pssp::client
