#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "pssp/error.h"
#include "pssp/profile.h"
#include "pssp/push.h"
#include "pssp/subscription.h"

namespace pssp {

struct ClientOptions {
  // Lets the broker discard what is resent after a lost connection. Empty for a random one.
  std::string producer_id{};
  std::chrono::seconds keep_alive{30};

  std::chrono::milliseconds connect_timeout{10'000};
  std::chrono::milliseconds request_timeout{30'000};  // For subscribing and requests.
  std::chrono::milliseconds close_timeout{10'000};    // For close() to get the last publishes out.

  // For a device that may boot without a network: the constructor and subscribe() do not wait for the
  // broker, and what they would have thrown goes to on_error.
  bool start_offline = false;
  bool reconnect = true;
  // The delay doubles from the first to the second, and each is shortened at random by up to half.
  std::chrono::milliseconds min_reconnect_delay{100};
  std::chrono::milliseconds max_reconnect_delay{10'000};

  // publish() blocks while this much is unconfirmed (QoS 1), or this many bytes are unsent (QoS 0).
  size_t max_buffered_messages = 65'536;
  size_t max_buffered_bytes = size_t{16} << 20;

  // These and the publish callbacks run one at a time, on a thread of their own.
  std::function<void()> on_connected{};
  // A connection, or an attempt at one, has failed, and another will follow.
  std::function<void(const Error&)> on_disconnected{};
  // What has no caller to be thrown at. Without this, it is written to standard error.
  std::function<void(const Error&)> on_error{};

  // Keeps QoS 1 messages in this folder until the broker has them, through crashes and power cuts. It
  // implies start_offline, and has a producer ID of its own.
  std::string spool_directory{};
  uint64_t spool_max_bytes = uint64_t{256} << 20;  // Beyond it, publish() throws spool_full.
};

struct PublishOptions {
  int qos = 1;
  Headers headers{};
  std::chrono::seconds expiry{0};  // QoS 1: skipped if not delivered within this of being stored.
  // How long publish() may wait for room in the buffer; publish_and_wait(), for the outcome too.
  std::optional<std::chrono::milliseconds> timeout{};
  // QoS 1: rises with each message, and makes publishing it again in a later run harmless. Give it for every
  // message of a client, or for none.
  uint64_t publish_id = 0;
  // If false, publish() returns before the spool's sync, so that a batch can share one. The next publish()
  // that waits, and close(), cover this message too.
  bool wait_for_spool = true;
  // Makes it the topic's retained value, or with an empty payload clears that.
  bool retain = false;
};

struct PublishResult {
  uint64_t sequence = 0;   // Its number on its topic; 0 for a duplicate.
  bool duplicate = false;  // It was resent, and the broker had it already.
  // The broker refused it, or the client ended first, which leaves open whether it was stored.
  std::optional<Error> error{};
};

using PublishCallback = std::function<void(const PublishResult&)>;

struct CallOptions {
  // A topic that this principal may subscribe to, and the responder may publish to.
  std::string reply_topic{};
  std::chrono::milliseconds timeout{10'000};  // The command expires with it.
  Headers headers{};
};

// What it returns is the reply, and what it throws the caller's call_failed.
using CommandHandler = std::function<std::string(const Message&)>;

// A connection to the data plane that outlives network faults and broker restarts: it reconnects,
// resubscribes, and resends what was unconfirmed. It fails for good on an error that a retry cannot mend,
// such as a wrong pin or changed credentials. Any thread may call it, handlers and callbacks included.
// Every function throws Error, as it does at once in a child of fork().
class Client {
 public:
  // Connects and logs in.
  explicit Client(Profile profile, ClientOptions options = {});
  Client(Client&&) noexcept;
  Client& operator=(Client&&) noexcept;
  // Closes, without throwing.
  ~Client();

  // Returns once the message is queued, or with a spool on this device's disk. The broker's answer to a
  // QoS 1 message goes to `on_done`; without one, a failure goes to on_error, and is thrown by the next
  // flush() or close().
  void publish(std::string_view topic, std::string_view payload, const PublishOptions& options = {},
               PublishCallback on_done = {});
  // Returns once a QoS 1 message is on the broker's disk. After a timeout it stays queued.
  PublishResult publish_and_wait(std::string_view topic, std::string_view payload,
                                 const PublishOptions& options = {});
  // Waits until what was published before is confirmed (QoS 1), or has been read by the broker or lost with
  // a connection (QoS 0).
  void flush(std::optional<std::chrono::milliseconds> timeout = std::nullopt);

  // Returns once the broker has confirmed it. The handler runs on the subscription's own threads, and may
  // take as long as it needs.
  Subscription subscribe(std::string filter, SubscribeOptions options, MessageHandler handler);

  // Sends a command, and returns the first reply to it.
  Message call(std::string_view topic, std::string_view payload, const CallOptions& options);
  // Subscribes, and sends the caller of each command what the handler returns, or throws.
  Subscription respond(std::string filter, SubscribeOptions options, CommandHandler handler);

  // Sends REQUEST `op` with the members of a JSON object, and returns the result as JSON. If the
  // connection is lost first, the outcome is unknown and it is not resent.
  std::string request(std::string_view op, std::string_view members_json = "{}");

  // These are resent across reconnects, until request_timeout.
  PushInfo push_info();
  void put_push_lease(const PushLease& lease);
  void revoke_push_lease(std::string_view installation_id, uint64_t generation);
  std::vector<PushLeaseStatus> list_push_leases();

  bool connected() const;
  // The protocol's additions that the broker named at the latest connection.
  std::vector<std::string> features() const;
  // The broker's limit; 0 before the first connection.
  size_t max_payload_bytes() const;
  // The highest ID that is on the broker's disk, or with a spool on this device's.
  uint64_t last_publish_id() const;
  // How many messages wait for the broker, in memory and in the spool.
  uint64_t pending_publishes() const;

  // Blocks until the client is closed, or throws why it failed.
  void wait();
  // Unsubscribes, flushes and disconnects. Throws if a publish has failed or is still unconfirmed.
  // What is in a spool is no failure, and is waited for only while the broker can be reached.
  void close();

 private:
  std::shared_ptr<client::Engine> engine_;
};

}  // namespace pssp
