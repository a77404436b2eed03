#include <CLI/CLI.hpp>

#include <csignal>
#include <cstdio>

#include "common/base/failure.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "pairing/relay/server.h"

namespace pssp::pairing::relay {
namespace {

constexpr uint32_t kDaySeconds = 86'400;
constexpr uint32_t kMaxCount = 1'000'000;
// The largest event that NIP-44 allows fits.
constexpr uint32_t kMaxMessageBytes = 128 * kKiB;

// Adds the limits, as whole numbers in a stated range whose default is the value that they have now.
class LimitOptions {
 public:
  explicit LimitOptions(CLI::App& app) : app_(app) {}

  template <std::unsigned_integral T>
  void add(const char* name, T& value, const char* help, uint32_t max = kMaxCount, uint32_t min = 1) {
    add_number(name, value, min, max, help, [&value](uint32_t number) { value = number; });
  }

  void add(const char* name, Duration& value, const char* help) {
    add_number(name, value / std::chrono::seconds(1), 1, kDaySeconds, help,
               [&value](uint32_t seconds) { value = std::chrono::seconds(seconds); });
  }

 private:
  void add_number(const char* name, uint64_t initial, uint32_t min, uint32_t max, const char* help,
                  const std::function<void(uint32_t)>& store) {
    const auto read = [=](const std::string& text) {
      const std::optional<uint64_t> number = parse_unsigned(text);
      if (!number || *number < min || *number > max) {
        throw Failure(concat(name, " must be a whole number from ", min, " to ", max));
      }
      store(*number);
    };
    app_.add_option_function<std::string>(name, read, help)
        ->type_name(concat("N=", initial))
        ->group("Limits");
  }

  CLI::App& app_;
};

void add_limits(CLI::App& app, Limits& relay, websocket::Limits& transport) {
  LimitOptions limits(app);
  limits.add("--max-connections", transport.connections, "WebSocket connections", 10'000);
  limits.add("--handshake-seconds", transport.handshake, "Time for TLS and the HTTP request");
  limits.add("--connection-seconds", transport.lifetime, "Life of a connection");
  limits.add("--max-message-bytes", transport.message_bytes, "Size of a message", kMaxMessageBytes, 1024);
  limits.add("--max-queued-messages", transport.queued_messages, "Messages waiting for one connection", 1024,
             2);
  limits.add("--write-seconds", transport.write, "Time for one write");
  limits.add("--window-seconds", relay.window_seconds, "Length of a rate window", kDaySeconds);
  limits.add("--messages-per-window", relay.messages_per_window, "Messages and pings from one connection");
  limits.add("--events-per-window", relay.events_per_window, "Events from one connection");
  limits.add("--events-per-connection", relay.events_per_connection, "Correctly signed events in all");
  limits.add("--deliveries-per-recipient", relay.deliveries_per_recipient, "Events delivered to one key");
  limits.add("--clock-skew-seconds", relay.clock_skew_seconds, "Error in an event's date", kDaySeconds);
  limits.add("--remembered-events", relay.remembered_events, "IDs kept to refuse duplicates");
  limits.add("--remembered-recipients", relay.remembered_recipients, "Keys whose deliveries are counted");
  limits.add("--memory-seconds", relay.memory_seconds, "How long those IDs and keys are kept", kDaySeconds);
}

int run(int argc, char** argv) {
  Settings settings;
  std::string bind = "127.0.0.1:5000";
  bool verbose = false;
  bool json_log = false;
  CLI::App app("Passes the encrypted messages of `pssp pair` between two devices, and stores nothing.",
               "pssp-pair-relay");
  app.set_version_flag("--version", "pssp-pair-relay " PSSP_VERSION);
  app.add_option("--bind", bind, "Where to listen")->type_name("HOST:PORT")->capture_default_str();
  app.add_option("--certificate", settings.certificate_file, "Serve wss:// with this PEM chain")
      ->type_name("FILE");
  app.add_option("--private-key", settings.private_key_file, "The certificate's PEM key")->type_name("FILE");
  app.add_flag("--verbose", verbose, "Log why each connection ended");
  app.add_flag("--log-json", json_log, "Log JSON lines");
  add_limits(app, settings.relay, settings.transport);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    throw Failure(printable(error.what()) + " (see --help)");
  }

  const std::optional<Address> address = Address::parse(bind);
  if (!address) throw Failure("--bind must be HOST:PORT or [IPv6]:PORT");
  settings.bind = *address;
  // An empty name, say from an unset variable, must not turn TLS off.
  const bool tls = app.count("--certificate") + app.count("--private-key") != 0;
  if (tls && (settings.certificate_file.empty() || settings.private_key_file.empty())) {
    throw Failure("--certificate and --private-key must both name a file");
  }
  log::configure(verbose ? log::Level::debug : log::Level::info,
                 json_log ? log::Format::json : log::Format::text);
  serve(settings);
  return 0;
}

}  // namespace
}  // namespace pssp::pairing::relay

int main(int argc, char** argv) try {
  std::signal(SIGPIPE, SIG_IGN);
  return pssp::pairing::relay::run(argc, argv);
} catch (const pssp::Failure& failure) {
  std::fprintf(stderr, "pssp-pair-relay: %s\n", failure.what());
  return 1;
}
