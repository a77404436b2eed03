#include <getopt.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <deque>
#include <thread>

#include "common/base/file.h"
#include "common/base/text.h"
#include "push_gateway/api.h"
#include "push_gateway/migrations.h"
#include "push_gateway/upkeep.h"
#include "push_gateway/worker.h"

namespace pssp::push_gateway {
namespace {

constexpr std::string_view kUsage = R"(Usage: pssp-push-gateway COMMAND --config FILE
       pssp-push-gateway keygen ID

Wakes offline iOS apps through APNs for one or more PSSP brokers.

Commands:
  serve         Run the API and the workers until SIGINT or SIGTERM
  migrate       Create or upgrade the tables in PostgreSQL
  check-config  Check the configuration and the files that it names
  reseal        Encrypt every stored token under the first token key
  keygen ID     Print a line with a new key for a keyring file

Options:
  -c, --config FILE  The gateway's configuration
  -h, --help         Print this help
      --version      Print the version
)";

constexpr auto kSweepInterval = std::chrono::minutes(5);

class UsageError : public Failure {
 public:
  using Failure::Failure;
};

void print(std::string_view text) {
  write_all(STDOUT_FILENO, text, "standard output");
}

void sweep_periodically(const std::stop_token& stop, Database& database, Metrics& metrics) {
  do {
    try {
      sweep(database, unix_milliseconds() / 1000);
    } catch (const DatabaseError& error) {
      metrics.add(Metric::database_errors);
      log::warning("expired rows stay until the next sweep", {{"error", error.what()}});
    }
  } while (sleep_unless_stopped(stop, kSweepInterval));
}

void serve(const Settings& settings) {
  // Blocked before any thread starts, so that only the sigwait below sees them.
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGINT);
  sigaddset(&stop_signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  initialize_apns_transport();

  Database database(settings.database_url);
  database.ping();
  Metrics metrics;
  metrics.add(Metric::configuration_faults, {}, 0);
  metrics.add(Metric::database_errors, {}, 0);
  ProviderTokens tokens;
  for (const AppSettings& app : settings.apps) tokens.try_emplace(app.profile, app.apns);

  Api api(settings, database, metrics);
  const HttpServer api_server(settings.api, [&](const HttpRequest& request) { return api.handle(request); });
  json::Object addresses{{"api", api_server.address().to_string()}};
  std::optional<HttpServer> health_server;
  if (settings.health_bind) {
    health_server.emplace(
        HttpOptions{.bind = *settings.health_bind, .handler_threads = 2, .max_connections = 64},
        [&](const HttpRequest& request) { return api.handle_health(request); });
    addresses.set("health", health_server->address().to_string());
  }

  std::deque<Worker> workers;
  std::vector<std::jthread> threads;
  threads.emplace_back([&](const std::stop_token& stop) { sweep_periodically(stop, database, metrics); });
  for (const BrokerSettings& broker : settings.brokers) {
    for (size_t i = 0; i < broker.workers; ++i) {
      Worker& worker = workers.emplace_back(settings, broker, database, tokens, metrics);
      threads.emplace_back([&worker](const std::stop_token& stop) { worker.run(stop); });
    }
  }
  log::info("ready", addresses);

  int signal = 0;
  sigwait(&stop_signals, &signal);
  log::info("stopping");
  for (std::jthread& thread : threads) thread.request_stop();
}

void apply_migrations(const Settings& settings) {
  Connection connection(settings.database_url, Connection::Patience::long_running);
  print(concat("The schema is up to date; steps applied: ", migrate(connection), '\n'));
}

void reseal(const Settings& settings) {
  Database database(settings.database_url);
  print(concat("Tokens resealed: ", reseal_tokens(database, settings.token_keys), '\n'));
}

void run_command(const std::vector<std::string>& words, const std::string& config_path) {
  if (words.empty()) throw UsageError("a command is needed");
  const std::string& name = words.front();
  if (name == "keygen") {
    if (words.size() != 2) throw UsageError("keygen takes one key ID");
    return print(Keyring::generate_line(words[1]));
  }
  const std::map<std::string, void (*)(const Settings&)> commands{
      {"serve", serve},
      {"migrate", apply_migrations},
      {"reseal", reseal},
      {"check-config", [](const Settings&) { print("The configuration is valid.\n"); }}};
  if (!commands.contains(name)) throw UsageError(concat("unknown command ", printable(name)));
  if (words.size() > 1 || config_path.empty())
    throw UsageError(concat(name, " takes --config FILE and nothing else"));
  const Settings settings = load_settings(config_path);
  log::configure(settings.log_level, settings.log_format);
  commands.at(name)(settings);
}

void run(int argc, char** argv) {
  const std::array<option, 4> options{{{"config", required_argument, nullptr, 'c'},
                                       {"help", no_argument, nullptr, 'h'},
                                       {"version", no_argument, nullptr, 'v'}}};
  std::string config_path;
  for (int flag = 0; (flag = getopt_long(argc, argv, ":c:h", options.data(), nullptr)) != -1;) {
    if (flag == 'h') return print(kUsage);
    if (flag == 'v') return print("pssp-push-gateway " PSSP_VERSION "\n");
    if (flag == ':') throw UsageError("--config needs a file");
    if (flag != 'c') throw UsageError(concat("unknown option ", printable(argv[optind - 1])));
    config_path = optarg;
  }
  run_command({argv + optind, argv + argc}, config_path);
}

}  // namespace
}  // namespace pssp::push_gateway

int main(int argc, char** argv) {
  try {
    pssp::push_gateway::run(argc, argv);
    return 0;
  } catch (const pssp::push_gateway::UsageError& error) {
    std::fprintf(stderr, "pssp-push-gateway: %s; see --help\n", error.what());
    return 2;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "pssp-push-gateway: %s\n", error.what());
    return 1;
  }
}
