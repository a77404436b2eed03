#pragma once

#include <string>

#include "common/base/clock.h"

namespace pssp::bench {

enum class Command { flow, connections, provision, relay, disk, replay, help, version };
enum class Protocol { pssp, nats, mqtt, redis, relay };

inline constexpr uint64_t kMaxRate = 100'000'000;

// The command line. usage() says what each member means.
struct Options {
  Command command = Command::flow;
  Protocol protocol = Protocol::pssp;
  std::string profile;
  std::string address;
  std::string prefix = "bench";
  std::string stem;
  std::string group;
  std::string devices_file;
  std::string directory = ".";
  uint64_t qos = 0;
  uint64_t publishers = 1;
  uint64_t subscribers = 1;
  uint64_t topics = 1;
  uint64_t bystanders = 0;
  uint64_t payload_bytes = 128;
  uint64_t window = 4096;
  uint64_t burst = 0;
  uint64_t rate = 0;
  uint64_t p99_limit_milliseconds = 0;
  uint64_t messages = 0;
  uint64_t retain_bytes = 0;
  uint64_t count = 1000;
  uint64_t keep_alive_seconds = 30;
  uint64_t batch = 1;
  uint64_t server_pid = 0;
  Duration measured = std::chrono::seconds(5);
  Duration warm_up = std::chrono::seconds(1);
  Duration trial = std::chrono::seconds(2);
  Duration spin = std::chrono::milliseconds(1);
  Duration patience = std::chrono::seconds(30);
  bool pairs = false;
  bool sync = false;
  bool json = false;
};

// Throws a Failure that names the option.
Options parse_options(int argc, char** argv);
std::string_view usage();

}  // namespace pssp::bench
