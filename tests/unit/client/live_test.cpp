// The threads of the client, against a broker. PSSP_PROFILE may publish and subscribe to $PSSP_TEST_ROOT/+.
#include <doctest/doctest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <future>
#include <latch>
#include <memory>
#include <ostream>
#include <thread>

#include "common/base/text.h"
#include "pssp/client.h"

namespace pssp {
namespace {

using std::chrono::milliseconds;

struct Live {
  // Each test has a cursor of its own, which starts now.
  static SubscribeOptions fresh(SubscribeOptions options = {}) {
    static int count = 0;
    options.worker_id = concat("worker-", ++count);
    return options;
  }

  const std::string root = std::getenv("PSSP_TEST_ROOT");
  const std::string filter = root + "/+";
  const std::string topic = root + "/a";
  const Profile profile = Profile::from_environment();
};

TEST_CASE_FIXTURE(Live, "threads publish through a small buffer, each in its order") {
  constexpr int kThreads = 4;
  constexpr int kEach = 200;
  std::vector<int> next(kThreads);
  std::atomic<int> confirmed = 0;
  std::latch received(kThreads * kEach);
  Client client(profile, {.max_buffered_messages = 32});
  client.subscribe(filter, fresh(), [&](const Message& message) {
    CHECK(std::stoi(message.payload) == next.at(std::stoi(message.headers.at(0).second))++);
    received.count_down();
  });
  const auto publish_all = [&](int thread) {
    for (int number = 0; number < kEach; ++number) {
      client.publish(topic, concat(number), {.headers = {{"thread", concat(thread)}}},
                     [&](const PublishResult& result) { confirmed += result.sequence > 0 ? 1 : 0; });
    }
  };
  std::vector<std::jthread> threads(kThreads);
  for (int thread = 0; thread < kThreads; ++thread) threads[thread] = std::jthread(publish_all, thread);
  threads.clear();
  client.flush();
  CHECK(confirmed == kThreads * kEach);
  received.wait();
}

TEST_CASE_FIXTURE(Live, "handlers run side by side, and may wait for their own publishes") {
  std::latch together(3);
  std::latch results(3);
  Client client(profile);
  client.subscribe(filter, fresh({.concurrency = 3}), [&](const Message& message) {
    if (message.topic != topic) {
      results.count_down();
      return;
    }
    together.arrive_and_wait();
    CHECK(client.publish_and_wait(root + "/result", message.payload).sequence > 0);
  });
  for (int count = 0; count < 3; ++count) client.publish(topic, "job");
  results.wait();
}

TEST_CASE_FIXTURE(Live, "a handler that throws is reported, and gets the message again") {
  std::vector<std::string> errors;
  std::vector<unsigned> attempts;
  Client client(profile, {.on_error = [&](const Error& error) { errors.emplace_back(error.what()); }});
  const Subscription subscription =
      client.subscribe(filter, fresh({.retry_delay = milliseconds(1)}), [&](const Message& message) {
        attempts.push_back(message.attempt);
        if (message.attempt < 3) throw std::runtime_error("not\nyet");
        message.subscription().unsubscribe();
      });
  client.publish(topic, "job");
  subscription.wait();
  client.close();
  CHECK(attempts == std::vector<unsigned>{1, 2, 3});
  REQUIRE(errors.size() == 2);
  CHECK(errors[1].ends_with("(attempt 2) failed: not\\nyet"));
}

TEST_CASE_FIXTURE(Live, "a handler may close its client, and its acknowledgement counts") {
  const SubscribeOptions options = fresh();
  Client first(profile);
  first.subscribe(filter, options, [&](const Message& message) {
    message.ack();
    first.close();
  });
  Client second(profile);
  second.publish(topic, "one");
  second.publish(topic, "two");
  first.wait();
  first.close();

  std::string resumed_with;
  const auto take_one = [&](const Message& message) {
    resumed_with = message.payload;
    message.subscription().unsubscribe();
  };
  second.subscribe(filter, options, take_one).wait();
  CHECK(resumed_with == "two");
}

TEST_CASE_FIXTURE(Live, "a callback may publish, and wait") {
  std::promise<uint64_t> distance;
  Client client(profile, {.max_buffered_messages = 1});
  client.publish(topic, "first", {}, [&](const PublishResult& first) {
    distance.set_value(client.publish_and_wait(topic, "second").sequence - first.sequence);
  });
  CHECK(distance.get_future().get() == 1);
}

TEST_CASE_FIXTURE(Live, "every QoS 0 message is handled or counted in a gap") {
  constexpr int kMessages = 500;
  std::latch all_sent(1);
  std::latch accounted(kMessages);
  std::atomic<uint64_t> dropped = 0;
  const auto on_gap = [&](const Gap& gap) {
    dropped += gap.messages;
    accounted.count_down(static_cast<ptrdiff_t>(gap.messages));
  };
  Client client(profile);
  client.subscribe(filter, {.qos = 0, .max_buffered_bytes = 4096, .on_gap = on_gap}, [&](const Message&) {
    all_sent.wait();
    accounted.count_down();
  });
  for (int count = 0; count < kMessages; ++count) client.publish(topic, std::string(100, 'x'), {.qos = 0});
  client.flush();
  all_sent.count_down();
  accounted.wait();
  CHECK(dropped > 0);
}

TEST_CASE_FIXTURE(Live, "a message outlives its client") {
  std::promise<Message> kept;
  {
    Client client(profile);
    client.subscribe(filter, fresh({.manual_ack = true}),
                     [&](const Message& message) { kept.set_value(message); });
    client.publish(topic, "kept");
    const Message message = kept.get_future().get();
    client = Client(profile);
    message.ack();
    message.subscription().wait();
    CHECK(message.payload == "kept");
  }
}

TEST_CASE_FIXTURE(Live, "a lease is put, listed and revoked") {
  Client client(profile);
  CHECK(client.push_info().broker_id == "home");
  const auto expires = std::chrono::system_clock::now().time_since_epoch() + std::chrono::hours(1);
  const PushLease lease{.installation_id = std::string(22, 'i'),
                        .generation = 1,
                        .expires_unix_ms = static_cast<uint64_t>(expires / milliseconds(1)),
                        .capability = "opaque",
                        .worker_id = "phone",
                        .filters = {filter}};
  client.put_push_lease(lease);
  const PushLeaseStatus listed = client.list_push_leases().at(0);
  CHECK(listed.state == "active");
  CHECK(listed.expires_unix_ms == lease.expires_unix_ms);
  CHECK(listed.filters == lease.filters);
  client.revoke_push_lease(lease.installation_id, 2);
  CHECK(client.list_push_leases().at(0).state == "revoked");
  CHECK_THROWS_AS(client.put_push_lease(lease), Error);
}

TEST_CASE_FIXTURE(Live, "a child of fork is refused at once, and leaves the parent's connection alone") {
  auto client = std::make_unique<Client>(profile);
  const pid_t child = fork();
  if (child == 0) {
    try {
      client->publish_and_wait(topic, "from the child");
    } catch (const Error& error) {
      client.reset();
      _exit(error.code() == "closed" ? 0 : 1);
    }
    _exit(1);
  }
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(status == 0);
  CHECK(client->publish_and_wait(topic, "from the parent").sequence > 0);
}

TEST_CASE_FIXTURE(Live, "a handler that destroys its client, as exit() does, is charged") {
  const SubscribeOptions options = fresh({.retry_delay = {}});
  std::promise<unsigned> next_attempt;
  Client colleague(profile);
  auto client = std::make_unique<Client>(profile);
  const Subscription first = client->subscribe(filter, options, [&](const Message&) { client.reset(); });
  colleague.publish(topic, "poison");
  first.wait();
  colleague.subscribe(filter, options,
                      [&](const Message& message) { next_attempt.set_value(message.attempt); });
  CHECK(next_attempt.get_future().get() > 1);
}

}  // namespace
}  // namespace pssp
