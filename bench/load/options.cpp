#include "bench/load/options.h"

#include <getopt.h>

#include <algorithm>
#include <charconv>
#include <vector>

#include "bench/load/payload.h"
#include "common/base/bytes.h"
#include "common/base/failure.h"
#include "common/base/text.h"
#include "common/wire/topic.h"

namespace pssp::bench {
namespace {

constexpr std::string_view kUsage = R"(Usage: pssp-bench [COMMAND] [OPTION]...

Measures a broker, and checks that what was sent arrived. The exit status is 1 if it did not.

Commands:
  flow                Publish and receive: throughput, or with --rate latency (the default)
  connections         Connect and subscribe --count devices at once, then leave them idle.
                      With --subscribers 0 they only connect
  provision           Create --count device principals and write --devices; needs PSSP_MANAGEMENT_*
  relay               Be a bare TCP relay on --address, for --protocol relay. At QoS 1 it answers each
                      message, and passes it to one subscriber; with --sync, once it is on disk
  disk                Append to a file in --directory, with an fdatasync for each --batch
  replay              Have --subscribers catch up on the --messages that one publisher stored

The server:
  --profile FILE      A PSSP client profile (default: $PSSP_PROFILE). Its principal must be allowed
                      to publish to PREFIX/+, and needs a grant for exactly that filter. With
                      mqtt it gives only the login, and without it mqtt is anonymous
  --protocol NAME     pssp (default), nats, mqtt, redis or relay. At QoS 1, nats is JetStream and
                      redis is streams
  --address HOST:PORT For all but pssp
  --server-pid PID    Also report this local process's CPU time and memory

The load:
  --qos 0|1           (0)
  --publishers N      (1)
  --subscribers N     Each gets every message (1)
  --group NAME        The subscribers share the messages instead
  --pairs             Subscriber N gets only topic N instead; there are as many of each
  --topics N          PREFIX/0, PREFIX/1 and so on, dealt out to the publishers (1)
  --prefix LEVEL      (bench)
  --stem TEXT         Makes the topics PREFIX/TEXT0 and so on. Device N is subscribed to
                      PREFIX/PREFIX-device-N, and may publish to PREFIX/N
  --payload BYTES     (128)
  --window N          Unacknowledged messages for each connection (4096)
  --burst N           Messages in one write (the publisher's share of the window, up to 56 KiB)
  --rate N            Messages a second in all, timed from when each was due. It keeps one CPU busy
  --p99-under MS      After --rate, search for the highest rate whose p99 stays under this
  --messages N        Send exactly this many, without a warm-up, instead of running for --seconds
  --bystanders N      Further subscriptions, PREFIX/N/other, that match nothing; for an administrator
  --retain BYTES      Limit the JetStream or Redis stream to about this size
  --count N           Devices (1000)
  --devices FILE      Their credentials, or in a flow the publishers'. Without it they all use the
                      profile's principal
  --keepalive S       Seconds between the pings of a connection that logs in (30)
  --directory DIR     (.)
  --batch N           (1)
  --sync              The relay writes each turn's QoS 1 messages to a file in --directory, and syncs

The run:
  --seconds S         How long to measure (5)
  --warm-up S         (1)
  --trial S           How long the search tries each rate (2)
  --spin S            With --rate, spin through gaps up to this long instead of sleeping (0.001)
  --patience S        Give up when nothing has moved for this long (30)
  --json              Print one JSON object
  --help, --version)";

struct TextOption {
  const char* name;
  std::string Options::* member;
};

struct NumberOption {
  const char* name;
  uint64_t Options::* member;
  uint64_t min;
  uint64_t max;
};

struct TimeOption {
  const char* name;
  Duration Options::* member;
};

constexpr auto kTextOptions = std::to_array<TextOption>({
    {"profile", &Options::profile},
    {"address", &Options::address},
    {"prefix", &Options::prefix},
    {"stem", &Options::stem},
    {"group", &Options::group},
    {"devices", &Options::devices_file},
    {"directory", &Options::directory},
});

constexpr auto kNumberOptions = std::to_array<NumberOption>({
    {"qos", &Options::qos, 0, 1},
    {"publishers", &Options::publishers, 1, 50'000},
    {"subscribers", &Options::subscribers, 0, 50'000},
    {"topics", &Options::topics, 1, 10'000'000},
    {"bystanders", &Options::bystanders, 0, 1'000'000},
    {"payload", &Options::payload_bytes, kStampBytes, 16 * kMiB},
    {"window", &Options::window, 1, 65'535},
    {"burst", &Options::burst, 1, 65'535},
    {"rate", &Options::rate, 1, kMaxRate},
    {"p99-under", &Options::p99_limit_milliseconds, 1, 60'000},
    {"messages", &Options::messages, 1, uint64_t{1} << 40},
    {"retain", &Options::retain_bytes, kMiB, uint64_t{1} << 50},
    {"count", &Options::count, 1, 1'000'000},
    {"keepalive", &Options::keep_alive_seconds, 1, 3600},
    {"batch", &Options::batch, 1, 65'535},
    {"server-pid", &Options::server_pid, 1, 1 << 22},
});

constexpr auto kTimeOptions = std::to_array<TimeOption>({
    {"seconds", &Options::measured},
    {"warm-up", &Options::warm_up},
    {"trial", &Options::trial},
    {"spin", &Options::spin},
    {"patience", &Options::patience},
});

// `names` are in the order of the enumeration.
template <typename Enum>
Enum choose(std::string_view what, std::string_view name, std::initializer_list<std::string_view> names) {
  const auto* found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) throw Failure(concat("unknown ", what, " '", printable(name), "'; see --help"));
  return static_cast<Enum>(found - names.begin());
}

Duration parse_seconds(std::string_view name, std::string_view text) {
  constexpr int kMaxSeconds = 86'400;
  double seconds = -1;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, seconds).ptr != end || !(seconds >= 0 && seconds <= kMaxSeconds)) {
    throw Failure(concat("--", name, " takes 0 to ", kMaxSeconds, " seconds"));
  }
  return std::chrono::duration_cast<Duration>(std::chrono::duration<double>(seconds));
}

void set_option(Options& options, std::string_view name, std::string_view value) {
  for (const TextOption& text : kTextOptions) {
    if (name == text.name) options.*text.member = value;
  }
  for (const TimeOption& time : kTimeOptions) {
    if (name == time.name) options.*time.member = parse_seconds(name, value);
  }
  for (const NumberOption& number : kNumberOptions) {
    if (name != number.name) continue;
    const std::optional<uint64_t> parsed = parse_unsigned(value);
    if (!parsed || *parsed < number.min || *parsed > number.max) {
      throw Failure(concat("--", name, " takes a whole number from ", number.min, " to ", number.max));
    }
    options.*number.member = *parsed;
  }
  if (name == "protocol") {
    options.protocol = choose<Protocol>(name, value, {"pssp", "nats", "mqtt", "redis", "relay"});
  }
  if (name == "pairs") options.pairs = true;
  if (name == "sync") options.sync = true;
  if (name == "json") options.json = true;
  if (name == "help") options.command = Command::help;
  if (name == "version") options.command = Command::version;
}

std::vector<option> long_options() {
  std::vector<option> all{
      {"protocol", required_argument}, {"pairs"}, {"sync"}, {"json"}, {"help"}, {"version"}};
  for (const TextOption& text : kTextOptions) all.push_back({text.name, required_argument});
  for (const NumberOption& number : kNumberOptions) all.push_back({number.name, required_argument});
  for (const TimeOption& time : kTimeOptions) all.push_back({time.name, required_argument});
  all.emplace_back();
  return all;
}

void check_combination(const Options& options) {
  const auto require = [](bool condition, const char* message) {
    if (!condition) throw Failure(message);
  };
  const bool is_pssp = options.protocol == Protocol::pssp;
  const bool is_mqtt = options.protocol == Protocol::mqtt;
  require(options.measured > Duration::zero(), "--seconds must be above 0");
  require(wire::is_valid_name(options.prefix), "--prefix takes letters, digits and . _ - : @");
  require(options.group.empty() || wire::is_valid_name(options.group),
          "--group takes letters, digits and . _ - : @");
  require(options.group.empty() || options.qos == 1, "--group needs --qos 1");
  require(options.subscribers > 0 || options.qos == 1 || options.command == Command::connections,
          "--subscribers 0 needs --qos 1");
  require(is_pssp || options.bystanders == 0, "--bystanders needs --protocol pssp");
  require(is_pssp || is_mqtt || options.devices_file.empty(), "--devices needs --protocol pssp or mqtt");
  require(!options.pairs ||
              ((is_pssp || is_mqtt) && options.subscribers == options.topics && options.group.empty()),
          "--pairs needs --protocol pssp or mqtt, as many --subscribers as --topics, and no --group");
  if (options.protocol == Protocol::relay) {
    require(options.qos == 1 || options.publishers == 1, "at QoS 0 the relay takes one publisher");
    require(options.qos == 0 || options.subscribers <= 1 || !options.group.empty(),
            "at QoS 1 the relay's subscribers share the messages, so they need --group");
  }
  require(options.stem.empty() || wire::is_valid_name(options.stem),
          "--stem takes letters, digits and . _ - : @");
  require(options.trial > Duration::zero(), "--trial must be above 0");
  require(options.p99_limit_milliseconds == 0 || (options.rate > 0 && options.subscribers > 0),
          "--p99-under needs a subscriber, and a --rate to start from");
  require(options.command != Command::replay ||
              (is_pssp && options.qos == 1 && options.messages > 0 && options.group.empty()),
          "replay needs --protocol pssp, --qos 1 and --messages, and takes no --group");
  require(options.command != Command::provision || !options.devices_file.empty(),
          "provision needs --devices, the file to write");
  require(options.burst <= options.window, "--burst cannot exceed --window");
  require(options.batch * options.payload_bytes <= 1024 * kMiB, "a --batch can have 1 GiB at most");
}

}  // namespace

std::string_view usage() {
  return kUsage;
}

Options parse_options(int argc, char** argv) {
  Options options;
  if (argc > 1 && argv[1][0] != '-') {
    options.command = choose<Command>("command", argv[optind++],
                                      {"flow", "connections", "provision", "relay", "disk", "replay"});
  }
  const std::vector<option> known = long_options();
  while (optind < argc) {
    const std::string argument = printable(argv[optind]);
    int index = 0;
    const int result = getopt_long(argc, argv, "+:", known.data(), &index);
    if (result == ':') throw Failure(concat(argument, " needs a value"));
    if (result != 0) throw Failure(concat("unknown argument '", argument, "'; see --help"));
    set_option(options, known[index].name, optarg != nullptr ? optarg : "");
  }
  check_combination(options);
  return options;
}

}  // namespace pssp::bench
