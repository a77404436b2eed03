#pragma once

#include "client/callbacks.h"
#include "client/publish_queue.h"

namespace pssp::client {

// A client's publishing: holds callers back while the queues are full, and hands each outcome to whoever
// waits for it.
class Publisher {
 public:
  Publisher(Monitor& monitor, Callbacks& callbacks, const ClientOptions& options)
      : monitor_(monitor), callbacks_(callbacks), options_(options) {}

  // Any thread, without the lock.
  void publish(std::string_view topic, std::string_view payload, const PublishOptions& options,
               PublishObserver observer);
  PublishResult publish_and_wait(std::string_view topic, std::string_view payload,
                                 const PublishOptions& options);
  void flush(std::optional<std::chrono::milliseconds> timeout);
  // 0 before the first connection.
  size_t max_payload_bytes() const;

  // For the client's end, with the lock.
  void finish(Lock& lock, Instant deadline);
  void on_ended(const Error& reason);
  // The first failure that had no callback, once.
  std::optional<Error> take_failure() { return std::exchange(failure_, std::nullopt); }

  // The network thread, with the lock.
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

  Monitor& monitor_;
  Callbacks& callbacks_;
  const ClientOptions& options_;
  std::optional<size_t> max_payload_bytes_;  // Of the latest session.
  ReliableQueue reliable_;
  LiveQueue live_;
  std::optional<Error> failure_;
};

}  // namespace pssp::client
