#pragma once

#include "client/callbacks.h"
#include "client/publish_queue.h"
#include "client/spooler.h"

namespace pssp::client {

// A client's publishing: holds callers back while the queues are full, and hands each outcome to whoever
// waits for it.
class Publisher {
 public:
  // `fail` ends the client. It is called with the lock, when the spool cannot be written.
  Publisher(Monitor& monitor, Callbacks& callbacks, const ClientOptions& options,
            std::function<void(const Error&)> fail);

  // Null without a spool.
  Spooler* spooler() const { return spooler_.get(); }

  // Any thread, without the lock.
  void publish(std::string_view topic, std::string_view payload, const PublishOptions& options,
               PublishObserver observer);
  PublishResult publish_and_wait(std::string_view topic, std::string_view payload,
                                 const PublishOptions& options);
  void flush(std::optional<std::chrono::milliseconds> timeout);
  // 0 before the first connection.
  size_t max_payload_bytes() const;
  uint64_t last_publish_id() const;
  uint64_t pending() const;

  // Any thread, with the lock. Waits for room until the deadline. Returns the message's ID in the spool, or
  // 0.
  uint64_t add(Lock& lock, const Publication& publication, PublishObserver observer, Instant deadline);

  // For the client's end, with the lock.
  void finish(Lock& lock, Instant deadline);
  void on_ended(const Error& reason);
  // The first failure that had no callback, once.
  std::optional<Error> take_failure() { return std::exchange(failure_, std::nullopt); }

  // The network thread, with the lock.
  const std::string& producer_id() const { return spooler_ ? spooler_->producer_id() : options_.producer_id; }
  void on_connected(const SessionTerms& terms);
  void on_disconnected();
  // Returns when there will be more to write, if nothing else happens.
  Instant write(ByteBuffer& out, Instant now);
  void on_puback(std::string_view body);
  void on_pong(std::string_view body) { live_.on_pong(body); }
  void on_refused(uint64_t publish_id, const Error& error, Instant now);
  void note_failure(const Error& error);
  void dispatch_outcomes();

 private:
  bool has_room(int qos, size_t bytes) const;
  void check_publish_id(uint64_t publish_id) const;
  void dispatch(PublishOutcome outcome);
  // Counts of QoS 1 messages, which retire in order.
  uint64_t added() const { return spooler_ ? spooler_->added() : reliable_.added(); }
  uint64_t retired() const { return spooler_ ? spooler_->retired() : reliable_.retired(); }

  Monitor& monitor_;
  Callbacks& callbacks_;
  const ClientOptions& options_;
  std::optional<size_t> max_payload_bytes_;  // Of the latest session.
  bool may_retain_ = true;                   // Likewise, or true before the first.
  ReliableQueue reliable_;
  LiveQueue live_;
  std::unique_ptr<Spooler> spooler_;
  std::optional<uint64_t> last_chosen_id_;  // 0 if the client numbers the messages itself.
  bool is_unreachable_ = false;             // The latest session, or attempt at one, has ended.
  std::optional<Error> failure_;
};

}  // namespace pssp::client
