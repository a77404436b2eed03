#pragma once

#include <memory>
#include <thread>
#include <unordered_map>
#include <vector>

#include "client/callbacks.h"
#include "client/receiver.h"

namespace pssp::client {

// A client's subscriptions: gives each its frames, and runs its handler threads.
class Subscriptions {
 public:
  Subscriptions(Monitor& monitor, Callbacks& callbacks, const ClientOptions& options)
      : monitor_(monitor), callbacks_(callbacks), options_(options) {}
  Subscriptions(const Subscriptions&) = delete;
  Subscriptions& operator=(const Subscriptions&) = delete;
  ~Subscriptions();

  // Any thread, without the lock. The handle and the handler threads keep `engine` alive.
  Subscription subscribe(std::shared_ptr<Engine> engine, std::string filter, SubscribeOptions options,
                         MessageHandler handler);
  // The same, without waiting for the broker.
  Subscription start(std::shared_ptr<Engine> engine, std::string filter, SubscribeOptions options,
                     MessageHandler handler);
  static const std::shared_ptr<Receiver>& receiver_of(const Subscription& handle) { return handle.receiver_; }
  SubscriptionInfo info(const Receiver& receiver) const;
  void answer(const Message& message, Answer answer, Refusal refusal);
  void drain(Receiver& receiver, std::chrono::milliseconds timeout);
  void unsubscribe(Receiver& receiver, bool forget);
  void wait(const Receiver& receiver);
  // If the calling thread is in one of these handlers, refuses its message.
  void refuse_own_message();
  // Once the client has ended.
  void join_handlers();

  // For the client's end, with the lock. finish() stops all, and waits for the handlers that are running.
  void finish(Lock& lock, Instant deadline);
  void abandon_all(const Error& reason);

  // The network thread, with the lock.
  void on_connected(const Features& features);
  // Returns when there will be more to write, if nothing else happens.
  Instant write(ByteBuffer& out, Instant now);
  // Whether on_written() must follow, once what write() gave out has been offered to the socket.
  bool awaits_write() const { return awaits_write_; }
  void on_written(Instant now);
  void on_message(const Frame& frame);
  // SUBACK, UNSUBACK, GAP or END.
  void on_control_frame(const Frame& frame);
  void on_refused(uint64_t subscription_id, const Error& error, Instant now);
  void on_disconnected();
  // Wakes the handlers that have work and the callers that wait, and forgets what has finished.
  void wake_waiters();

 private:
  struct Handlers {
    MessageHandler on_message;
    std::function<void(const Gap&)> on_gap;
    std::function<void()> on_retained_end;
  };

  struct HandlerFailure {
    Error error;         // For on_error.
    std::string reason;  // For the broker.
  };

  struct HandlerThread {
    std::shared_ptr<Receiver> receiver;
    std::thread thread;
  };

  // Without the lock.
  void run_handlers(const Subscription& subscription, const Handlers& handlers);
  static std::optional<HandlerFailure> handle(const Receiver& receiver, const Handlers& handlers,
                                              const Receiver::Item& item);
  void join_finished_handlers();

  // With the lock.
  Receiver* find(uint64_t subscription_id) const;
  // Whether subscribe() is still there to throw the receiver's error.
  bool has_waiting_caller(const Receiver& receiver) const;
  bool handlers_are_idle() const;

  static inline thread_local const Receiver* thread_receiver = nullptr;
  static inline thread_local const Message* thread_message = nullptr;

  Monitor& monitor_;
  Callbacks& callbacks_;
  const ClientOptions& options_;
  std::optional<Features> features_;  // While it is connected.
  bool closing_ = false;
  bool awaits_write_ = false;
  std::vector<std::shared_ptr<Receiver>> receivers_;
  // By the ID of their latest SUBSCRIBE. A receiver may have given that ID up since.
  std::unordered_map<uint64_t, Receiver*> by_id_;
  uint32_t last_subscription_id_ = 0;
  std::vector<HandlerThread> handler_threads_;
};

}  // namespace pssp::client
