#pragma once

#include <map>
#include <mutex>

#include "client/publisher.h"
#include "client/subscriptions.h"

// Calls: a command that names a reply topic, and the reply that carries its correlation ID back.
namespace pssp::client {

// All calls with one reply topic share one QoS 0 subscription. Any thread, without the lock.
class Caller {
 public:
  Caller(Monitor& monitor, Publisher& publisher, Subscriptions& subscriptions)
      : monitor_(monitor), publisher_(publisher), subscriptions_(subscriptions) {}

  Message call(const std::shared_ptr<Engine>& engine, std::string_view topic, std::string_view payload,
               const CallOptions& options);

 private:
  struct Call {
    std::optional<Error> refusal;
    std::optional<Message> reply;
  };

  std::shared_ptr<Receiver> listen(const std::shared_ptr<Engine>& engine, const std::string& reply_topic);
  void on_reply(const Message& reply);

  Monitor& monitor_;
  Publisher& publisher_;
  Subscriptions& subscriptions_;
  std::map<std::string, Call, std::less<>> calls_;  // By correlation ID. The client's lock guards it.
  std::mutex receivers_mutex_;                      // Taken before the client's lock.
  std::map<std::string, std::shared_ptr<Receiver>> receivers_;
};

using PublishFunction = std::function<void(std::string_view, std::string_view, const PublishOptions&)>;

// Runs the handler, and publishes what it returns if the command names a reply topic. If it throws, that
// goes to the caller, the command is acknowledged since it has its answer, and the exception passes on.
void answer_command(const Message& command, const CommandHandler& handler, const PublishFunction& publish);

}  // namespace pssp::client
