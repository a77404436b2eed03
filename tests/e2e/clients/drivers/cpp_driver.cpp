// Runs the commands of driver.py on the C++ client.

#include <chrono>
#include <csignal>
#include <future>
#include <iostream>
#include <memory>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "client/management_json.h"
#include "common/base/encoding.h"
#include "common/base/json.h"
#include "pssp/client.h"
#include "pssp/management.h"

namespace {

using pssp::json::Array;
using pssp::json::Object;

void emit(const Object& line) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  std::cout << line.dump() << '\n' << std::flush;
}

Object describe(const pssp::Error& error) {
  return {{"code", error.code()}, {"message", error.what()}};
}

pssp::StartPosition start_of(const Object& command) {
  const pssp::json::Value* start = command.find("start");
  if (start == nullptr) return pssp::StartPosition::resume();
  if (const Object* position = start->if_object()) {
    return position->has("offset") ? pssp::StartPosition::offset(position->integer("offset"))
                                   : pssp::StartPosition::time(position->integer("time"));
  }
  return command.string("start") == "earliest" ? pssp::StartPosition::earliest()
                                               : pssp::StartPosition::latest();
}

std::optional<pssp::EndPosition> end_of(const Object& command) {
  const pssp::json::Value* until = command.find("until");
  if (until == nullptr) return std::nullopt;
  const Object* position = until->if_object();
  if (position == nullptr) return pssp::EndPosition::now();
  return position->has("offset") ? pssp::EndPosition::offset(position->integer("offset"))
                                 : pssp::EndPosition::time(position->integer("time"));
}

std::vector<pssp::DeliveryGrant> grants_of(const Object& members, const char* name) {
  return pssp::client::read_grants(members.has(name) ? members.array(name) : Array());
}

Object with_removed(Object result, const std::optional<pssp::Removed>& removed) {
  return removed ? result.set("removed", pssp::client::to_json(*removed)) : result;
}

Object describe(const pssp::ProvisionResult& result) {
  Object members{{"clientId", result.client_id}, {"username", result.username}, {"created", result.created}};
  if (!result.password.empty()) members.set("password", result.password);
  if (!result.previous_kind.empty()) members.set("previousKind", result.previous_kind);
  return with_removed(members, result.removed);
}

pssp::json::Value call_on_principal(pssp::ManagementClient& management, const std::string& call,
                                    const Object& members) {
  const std::string& client_id = members.string("clientId");
  if (call == "rotatePassword") return describe(management.rotate_password(client_id));
  if (call == "getPrincipal") return pssp::json::parse(management.get_principal(client_id));
  if (call == "updateGrants") {
    const pssp::UpdatedGrants updated =
        management.update_grants(client_id, {grants_of(members, "add"), grants_of(members, "remove")});
    return with_removed({{"subscribeTopics", updated.subscribe_topics},
                         {"deliveryGrants", pssp::client::grants_to_json(updated.delivery_grants)}},
                        updated.removed);
  }
  if (call == "erasePrincipal") {
    const std::optional<pssp::PrincipalErasure> erasure = management.erase_principal(client_id);
    if (!erasure) return {};
    return Object{{"erasureId", erasure->erasure_id},
                  {"erasedTopics", erasure->erased_topics},
                  {"sharedTopics", erasure->shared_topics}};
  }
  pssp::ProvisionRequest request{.client_id = client_id,
                                 .kind = members.string("kind"),
                                 .expires_unix_ms = members.optional_integer("expiresAt").value_or(0),
                                 .dry_run = members.boolean_or("dryRun", false)};
  if (members.has("subscribeTopics")) request.subscribe_topics = members.strings("subscribeTopics");
  if (members.has("deliveryGrants")) request.delivery_grants = grants_of(members, "deliveryGrants");
  return describe(management.provision(request));
}

pssp::json::Value call_on_group(pssp::ManagementClient& management, const std::string& call,
                                const Object& members) {
  const std::string& group = members.string("shareGroup");
  pssp::LetterIds ids;
  if (members.has("ids")) {
    ids.emplace();
    for (const pssp::json::Value& id : members.array("ids")) ids->push_back(*id.if_integer());
  }
  if (call == "dropDeadLetters") return management.drop_dead_letters(group, ids);
  if (call == "retryDeadLetters") {
    const pssp::RetriedLetters result = management.retry_dead_letters(group, ids);
    return Object{{"retried", result.retried}, {"expired", result.expired}, {"withheld", result.withheld}};
  }
  Array letters;
  for (const pssp::DeadLetter& letter : management.list_dead_letters(group)) {
    letters.emplace_back(Object{{"id", letter.id},
                                {"shareGroup", letter.share_group},
                                {"filter", letter.filter},
                                {"topic", letter.topic},
                                {"sequence", letter.sequence},
                                {"offset", letter.offset},
                                {"bytes", letter.bytes},
                                {"storedAt", letter.stored_unix_ms},
                                {"diedAt", letter.died_unix_ms},
                                {"attempts", letter.attempts},
                                {"reason", letter.reason},
                                {"detail", letter.detail}});
  }
  return letters;
}

pssp::json::Value typed_call(const std::string& call, const Object& members) {
  pssp::ManagementClient management(pssp::ManagementOptions::from_environment());
  if (members.has("clientId")) return call_on_principal(management, call, members);
  if (members.has("shareGroup")) return call_on_group(management, call, members);
  if (call == "eraseMessages")
    return management.erase_messages(members.string("filter"), members.optional_integer("before"));
  const pssp::ErasureStatus status = management.erase_status(members.optional_integer("erasureId"));
  return Object{
      {"erasureId", status.erasure_id}, {"state", status.state}, {"requestedAt", status.requested_unix_ms}};
}

// Handles for what later commands refer to. Any thread may use it.
template <typename T>
class Table {
 public:
  size_t add(const T& item) {
    const std::scoped_lock lock(mutex_);
    items_.push_back(item);
    return items_.size() - 1;
  }

  T at(size_t index) {
    const std::scoped_lock lock(mutex_);
    return items_.at(index);
  }

 private:
  std::mutex mutex_;
  std::vector<T> items_;
};

class Driver {
 public:
  ~Driver() {
    try {
      if (client_) client_->close();  // Which ends every wait on the threads.
    } catch (const pssp::Error& error) {
      std::cerr << error.what() << '\n';
    }
  }

  void start(const Object& command) {
    const std::string& action = command.string("do");
    if (action == "ack" || action == "nack") {
      answer(command);
    } else {
      spawn([this, command] { answer(command); });
    }
  }

 private:
  template <typename Work>
  void spawn(Work work) {
    threads_.add(std::make_shared<std::jthread>(std::move(work)));
  }

  template <typename Wait>
  void report_failure_of(const Wait& wait, const char* event) {
    spawn([wait, event] {
      try {
        wait();
      } catch (const pssp::Error& error) {
        emit(describe(error).set("event", event));
      }
    });
  }

  void answer(const Object& command) {
    try {
      emit({{"id", command.integer("id")}, {"result", run(command.string("do"), command)}});
    } catch (const pssp::Error& error) {
      emit({{"id", command.integer("id")}, {"error", describe(error)}});
    }
  }

  Object run(const std::string& action, const Object& command) {
    if (action == "connect") return connect(command);
    if (action == "publish") return publish(command);
    if (action == "subscribe") return subscribe(command);
    if (action == "work") return work(command);
    if (action == "call") return call(command);
    if (action == "respond") return respond(command);
    if (action == "features") return {{"names", client().features()}};
    if (action == "typed") return {{"value", typed_call(command.string("call"), command.object("members"))}};
    if (action == "state") {
      return {{"lastPublishId", client().last_publish_id()}, {"pending", client().pending_publishes()}};
    }
    if (action == "request" || action == "manage") return request(action == "manage", command);
    if (action == "load") {
      pssp::Profile::load(command.string("profile"));
    } else if (action == "flush") {
      client().flush();
    } else if (action == "close") {
      client().close();
    } else if (action == "ack" || action == "nack") {
      settle(action == "ack", command);
    } else {
      end_subscription(action == "drain", command);
    }
    return {};
  }

  pssp::Client& client() { return *client_; }

  Object connect(const Object& command) {
    pssp::ClientOptions options;
    options.producer_id = command.optional_string("producerId").value_or("");
    options.keep_alive = std::chrono::seconds(command.optional_integer("keepAliveSeconds").value_or(30));
    options.spool_directory = command.optional_string("spool").value_or("");
    options.spool_max_bytes = command.optional_integer("spoolMaxBytes").value_or(options.spool_max_bytes);
    has_spool_ = command.has("spool");
    options.on_error = [](const pssp::Error& error) { emit(describe(error).set("event", "notice")); };
    client_ = std::make_unique<pssp::Client>(pssp::Profile::load(command.string("profile")), options);
    report_failure_of([this] { client().wait(); }, "failed");
    return {};
  }

  Object publish(const Object& command) {
    pssp::PublishOptions options;
    options.qos = static_cast<int>(command.optional_integer("qos").value_or(1));
    options.expiry = std::chrono::seconds(command.optional_integer("expirySeconds").value_or(0));
    options.publish_id = command.optional_integer("publishId").value_or(0);
    options.retain = command.boolean_or("retain", false);
    if (command.has("headers")) {
      const Object& headers = command.object("headers");
      for (const auto& header : headers.members()) {
        options.headers.emplace_back(header.first, headers.string(header.first));
      }
    }
    std::vector<std::future<pssp::PublishResult>> outcomes;
    for (const std::string& hex : command.strings("payloads")) {
      const auto outcome = std::make_shared<std::promise<pssp::PublishResult>>();
      outcomes.push_back(outcome->get_future());
      pssp::PublishCallback on_done;
      if (options.qos == 1) on_done = [outcome](const auto& result) { outcome->set_value(result); };
      // With a spool the other clients' receipts do not wait for the broker, so this one does not either.
      const bool is_spooled = has_spool_ && options.qos == 1;
      const bool is_duplicate =
          is_spooled && options.publish_id != 0 && options.publish_id <= client().last_publish_id();
      if (is_spooled && !is_duplicate) on_done = nullptr;
      client().publish(command.string("topic"), pssp::from_hex(hex).value_or(""), options, on_done);
      if (!on_done) outcome->set_value({});
      if (options.publish_id != 0) ++options.publish_id;
    }
    Array receipts;
    for (auto& outcome : outcomes) {
      const pssp::PublishResult result = outcome.get();
      receipts.emplace_back(result.error
                                ? Object{{"error", describe(*result.error)}}
                                : Object{{"sequence", result.sequence}, {"duplicate", result.duplicate}});
    }
    return {{"receipts", receipts}};
  }

  Object subscribe(const Object& command) {
    pssp::SubscribeOptions options;
    options.qos = static_cast<int>(command.optional_integer("qos").value_or(1));
    options.worker_id = command.string("workerId");
    options.share_group = command.optional_string("group").value_or("");
    options.from = start_of(command);
    options.earliest_if_new = command.optional_string("ifNew") == "earliest";
    options.max_inflight = static_cast<uint32_t>(command.integer("window"));
    options.manual_ack = true;
    options.retained = command.boolean_or("retained", false);
    options.on_retained_end = [] { emit({{"event", "retainedEnd"}}); };
    options.temporary = command.boolean_or("temporary", false);
    options.until = end_of(command);
    options.on_gap = [](const pssp::Gap& gap) {
      emit({{"event", "gap"},
            {"reason", gap.reason},
            {"messages", gap.messages},
            {"throughOffset", gap.through_offset.value_or(0)}});
    };
    const pssp::Subscription subscription = client().subscribe(
        command.string("filter"), options, [this](const pssp::Message& message) { report(message); });
    report_failure_of(
        [subscription] {
          subscription.wait();
          emit({{"event", "finished"}});
        },
        "ended");
    return {{"subscription", subscriptions_.add(subscription)},
            {"resumed", subscription.info().resumed},
            {"group", subscription.info().share_group}};
  }

  Object work(const Object& command) {
    const auto handle = [](const pssp::Message& message) {
      emit({{"event", "handling"}, {"payload", message.payload}});
      if (message.payload == "poison") std::raise(SIGKILL);
      if (message.payload == "fail") throw std::runtime_error("out of tape");
      if (message.payload == "slow" && !message.redelivered)
        std::this_thread::sleep_for(std::chrono::minutes(1));
    };
    client().subscribe(command.string("filter"),
                       {.share_group = command.string("group"),
                        .concurrency = static_cast<unsigned>(command.integer("concurrency"))},
                       handle);
    return {};
  }

  Object call(const Object& command) {
    const pssp::CallOptions options{.reply_topic = command.string("replyTopic"),
                                    .timeout = std::chrono::milliseconds(command.integer("timeoutMs"))};
    return {{"payload", client().call(command.string("topic"), command.string("payload"), options).payload}};
  }

  Object respond(const Object& command) {
    client().respond(command.string("filter"), {.worker_id = "w"}, [](const pssp::Message& message) {
      if (message.payload == "fail") throw std::runtime_error("out of tape");
      return "re: " + message.payload;
    });
    return {};
  }

  void report(const pssp::Message& message) {
    Object headers;
    for (const auto& [name, value] : message.headers) headers.set(name, value);
    emit({{"event", "message"},
          {"handle", messages_.add(message)},
          {"topic", message.topic},
          {"qos", message.qos},
          {"payload", pssp::to_hex(message.payload)},
          {"headers", headers},
          {"offset", message.offset},
          {"sequence", message.sequence},
          {"attempt", message.attempt},
          {"redelivered", message.redelivered},
          {"retained", message.retained},
          {"storedAt", message.stored_at.time_since_epoch() / std::chrono::milliseconds(1)}});
  }

  void settle(bool succeeded, const Object& command) {
    const pssp::Message message = messages_.at(command.integer("handle"));
    if (succeeded) {
      message.ack();
    } else if (command.boolean("attempted")) {
      message.nack(std::chrono::milliseconds(command.integer("delayMs")),
                   command.optional_string("reason").value_or(""));
    } else {
      message.release();
    }
  }

  void end_subscription(bool drain, const Object& command) {
    const pssp::Subscription subscription = subscriptions_.at(command.integer("subscription"));
    if (drain) {
      subscription.drain();
    } else if (command.boolean("forget")) {
      subscription.forget();
    } else {
      subscription.unsubscribe();
    }
  }

  Object request(bool on_management_plane, const Object& command) {
    const std::string& op = command.string("op");
    const std::string members = command.object("members").dump();
    if (!on_management_plane) return pssp::json::parse_object(client().request(op, members));
    pssp::ManagementClient management(pssp::ManagementOptions::from_environment());
    return pssp::json::parse_object(management.request(op, members));
  }

  bool has_spool_ = false;
  Table<pssp::Message> messages_;
  Table<pssp::Subscription> subscriptions_;
  std::unique_ptr<pssp::Client> client_;
  Table<std::shared_ptr<std::jthread>> threads_;  // Last, so that they are joined first.
};

}  // namespace

int main() {
  std::cin.tie(nullptr);  // Or reading would flush std::cout while another thread writes to it.
  try {
    Driver driver;
    for (std::string line; std::getline(std::cin, line);) driver.start(pssp::json::parse_object(line));
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
