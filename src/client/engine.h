#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "client/calls.h"
#include "client/login.h"
#include "client/publish_queue.h"
#include "client/receiver.h"

namespace pssp::client {

// What stands behind a Client and its handles. One lock guards all of its state, and is never held during
// I/O or while the user's code runs. Its threads:
// - the network thread owns the link and runs no code of the user's, so keepalive never stalls;
// - the callback thread runs publish callbacks and notices;
// - each subscription has its handler threads.
// Each of them keeps the engine alive, so close() must be called.
class Engine : public std::enable_shared_from_this<Engine> {
 public:
  enum class Resend { never, after_reconnect };

  Engine(Profile profile, ClientOptions options);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  // engine.cpp
  void start();
  void wait();
  // Returns what went wrong with publishes, if anything.
  std::optional<Error> close();
  bool connected() const;
  size_t max_payload_bytes() const;
  json::Object request(std::string_view op, json::Object members, Resend resend);

  // engine_publish.cpp
  void publish(std::string_view topic, std::string_view payload, const PublishOptions& options,
               PublishObserver observer);
  PublishResult publish_and_wait(std::string_view topic, std::string_view payload,
                                 const PublishOptions& options);
  void flush(std::optional<std::chrono::milliseconds> timeout);

  // engine_subscribe.cpp
  Subscription subscribe(std::string filter, SubscribeOptions options, MessageHandler handler);
  SubscriptionInfo info(const Receiver& receiver) const;
  static void answer(const Message& message, Answer answer, std::chrono::milliseconds delay);
  void drain(Receiver& receiver, std::chrono::milliseconds timeout);
  void unsubscribe(Receiver& receiver, bool forget);
  void wait(const Receiver& receiver);

 private:
  using Lock = std::unique_lock<std::mutex>;

  struct Call {
    ByteBuffer frame;
    Resend resend = Resend::never;
    bool sent = false;
    std::optional<Response> response;
  };

  struct Handlers {
    MessageHandler on_message;
    std::function<void(const Gap&)> on_gap;
  };

  struct HandlerThread {
    std::shared_ptr<Receiver> receiver;
    std::thread thread;
  };

  // A deadline that far away, or kNever.
  static Instant deadline_after(std::optional<std::chrono::milliseconds> timeout);
  bool is_own_thread() const { return current_thread_owner == this; }

  // Threads' bodies, and their parts that run without the lock.
  void run_callbacks();
  void run_network();
  void serve(Link& link, std::chrono::seconds keep_alive);
  void run_handlers(const Subscription& subscription, const Handlers& handlers);
  static std::optional<Error> handle(const Receiver& receiver, const Handlers& handlers,
                                     const Receiver::Item& item);
  void join_finished_handlers();
  void join_threads();

  // The rest needs the lock.
  template <typename Condition>
  bool wait_until(Lock& lock, Instant deadline, Condition condition) {
    if (deadline != kNever) return changed_.wait_until(lock, deadline, condition);
    changed_.wait(lock, condition);
    return true;
  }
  void wake_network();
  void wake_waiters();
  void throw_if_ended() const;
  void end(const Error& reason);
  void notify(std::function<void()> notice);
  void report(const Error& error);
  bool has_room(int qos, size_t bytes) const;
  void dispatch_outcomes();
  void note_publish_failure(const Error& error);
  bool handlers_are_idle() const;

  // engine_network.cpp
  void on_connected(const SessionTerms& terms);
  std::optional<Instant> on_disconnected(const Error& error);
  void on_frame(const Frame& frame);
  void on_error_frame(const Frame& frame);
  void on_subscription_frame(const Frame& frame);
  Receiver* find_receiver(uint64_t subscription_id) const;
  Instant collect_output(ByteBuffer& out, Instant now, bool with_publishes);

  static inline thread_local const Engine* current_thread_owner = nullptr;
  static inline thread_local const Receiver* current_thread_receiver = nullptr;

  const ClientOptions options_;
  const DataLogin login_;
  const Instant created_at_ = Clock::now();
  const Signal work_signal_;
  const Signal end_signal_;  // Never cleared.

  mutable std::mutex mutex_;
  std::condition_variable changed_;  // For the user's blocking calls.
  bool network_sleeps_ = false;
  bool connected_ = false;
  std::optional<SessionTerms> terms_;  // Of the latest connection.
  unsigned failed_attempts_ = 0;
  bool closing_ = false;
  std::optional<Error> ended_;  // `closed`, or why it failed for good.

  ReliableQueue reliable_;
  LiveQueue live_;
  std::optional<Error> publish_failure_;  // The first that had no callback, until it is thrown.

  std::vector<std::shared_ptr<Receiver>> receivers_;
  uint32_t last_subscription_id_ = 0;

  std::map<uint64_t, Call> calls_;
  uint64_t last_call_id_ = 0;

  std::condition_variable callbacks_changed_;
  std::vector<PublishOutcome> outcomes_;
  uint64_t outcomes_queued_ = 0;
  uint64_t outcomes_run_ = 0;
  std::vector<std::function<void()>> notices_;
  bool callbacks_may_stop_ = false;

  std::vector<HandlerThread> handler_threads_;
  std::mutex join_mutex_;  // Guards the two below, once start() has returned.
  std::thread network_thread_;
  std::thread callback_thread_;
};

}  // namespace pssp::client
