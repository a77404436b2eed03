// One measurement of the C++ client, for ./run, which describes the arguments and the output.

#include <pssp/client.h>

#include <chrono>
#include <iostream>
#include <string>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;

struct Task {
  std::string mode;
  std::string topic;
  std::string payload;
  uint64_t most = 0;
  Clock::time_point end;
  bool has_spool = false;
};

uint64_t publish(pssp::Client& client, const Task& task) {
  const bool waits = task.mode == "each";
  uint64_t count = 0;
  for (; count < task.most && Clock::now() < task.end; ++count) {
    if (waits && !task.has_spool) {
      client.publish_and_wait(task.topic, task.payload);
    } else {
      client.publish(task.topic, task.payload, {.wait_for_spool = waits});
    }
  }
  client.flush();
  return count;
}

uint64_t work(pssp::Client& client, const Task& task) {
  uint64_t count = 0;
  const auto handle = [&](const pssp::Message& message) {
    if (++count == task.most || Clock::now() >= task.end) message.subscription().unsubscribe();
  };
  client.subscribe(task.topic, {.share_group = "workers", .max_inflight = 256}, handle).wait();
  return count;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const std::string& spool = arguments.at(6);
  pssp::Client client(pssp::Profile::load(arguments.at(0)), {.spool_directory = spool});
  client.publish_and_wait("warm-up", "");
  const Clock::time_point start = Clock::now();
  const Task task{arguments.at(1),
                  arguments.at(2),
                  std::string(std::stoul(arguments.at(3)), 'x'),
                  std::stoul(arguments.at(4)),
                  start + std::chrono::milliseconds(std::stoul(arguments.at(5))),
                  !spool.empty()};
  const uint64_t count = task.mode == "work" ? work(client, task) : publish(client, task);
  std::cout << count << ' ' << std::chrono::duration<double>(Clock::now() - start).count() << '\n';
  client.close();
} catch (const std::exception& error) {
  std::cerr << "client-rate: " << error.what() << '\n';
  return 1;
}
