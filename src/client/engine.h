#pragma once

#include <memory>
#include <mutex>
#include <thread>

#include "client/calls.h"
#include "client/connector.h"

namespace pssp::client {

// What stands behind a Client and its handles: it owns the parts, and starts and ends their threads.
// Each thread keeps the engine alive, so close() must be called. Any thread may call it, without the lock.
class Engine : public std::enable_shared_from_this<Engine> {
 public:
  Engine(Profile profile, ClientOptions options);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  void start();
  void wait();
  // Returns what went wrong with publishes, if anything.
  std::optional<Error> close();
  // For the Client's destructor.
  void discard();
  bool connected() const;
  Features features() const;
  Subscription subscribe(std::string filter, SubscribeOptions options, MessageHandler handler);
  Subscription respond(std::string filter, SubscribeOptions options, CommandHandler handler);

  Caller& caller() { return caller_; }
  Publisher& publisher() { return publisher_; }
  Subscriptions& subscriptions() { return subscriptions_; }
  Requests& requests() { return requests_; }

 private:
  // With the lock.
  void end(const Error& reason);
  void join_threads();

  const ClientOptions options_;
  Monitor monitor_;
  Callbacks callbacks_;
  Publisher publisher_;
  Subscriptions subscriptions_;
  Requests requests_;
  Caller caller_;
  Connector connector_;
  bool closing_ = false;

  std::mutex join_mutex_;  // Guards the threads, once start() has returned.
  std::thread network_thread_;
  std::thread spool_thread_;
  std::thread callback_thread_;
};

}  // namespace pssp::client
