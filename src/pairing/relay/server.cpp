#include "pairing/relay/server.h"

#include <csignal>

#include "common/base/log.h"
#include "common/base/text.h"

namespace pssp::pairing::relay {
namespace {

constexpr auto kForgetInterval = std::chrono::seconds(1);

websocket::TlsContext tls_for(const Settings& settings) {
  if (settings.certificate_file.empty()) return nullptr;
  return websocket::server_tls(settings.certificate_file, settings.private_key_file);
}

// Joins the relay's logic to real connections. It logs no address, key or event.
class Server final : websocket::Handler, Transport {
 public:
  explicit Server(const Settings& settings)
      : relay_(settings.relay, *this), loop_(*this, settings.transport, tls_for(settings)) {
    loop_.catch_signals({SIGINT, SIGTERM});
    const Address bound = loop_.listen(settings.bind);
    const char* scheme = settings.certificate_file.empty() ? "ws://" : "wss://";
    log::info("ready", {{"url", concat(scheme, bound.to_string())}, {"version", PSSP_VERSION}});
  }

  void run() {
    while (!stopping_) {
      const Instant next = Clock::now() + kForgetInterval;
      while (!stopping_ && Clock::now() < next) loop_.run_one(next);
      relay_.forget(Clock::now());
    }
    log::info("stopped");
  }

 private:
  void on_open(ConnectionId id) override { relay_.on_open(id); }
  void on_text(ConnectionId id, std::string_view text) override { relay_.on_text(id, text, Now::read()); }
  void on_control(ConnectionId id) override { relay_.on_control(id, Clock::now()); }
  void on_signal() override { stopping_ = true; }
  void on_closed(ConnectionId id, std::string_view cause) override {
    relay_.on_closed(id);
    closings_.write(Clock::now(), log::Level::debug, "connection ended",
                    {{"connection", id}, {"cause", cause}});
  }

  bool send(ConnectionId id, std::string text) override { return loop_.send(id, std::move(text)); }
  void close(ConnectionId id) override { loop_.close(id); }

  Relay relay_;
  websocket::Loop loop_;
  log::RateLimited closings_;
  bool stopping_ = false;
};

}  // namespace

void serve(const Settings& settings) {
  Server(settings).run();
}

}  // namespace pssp::pairing::relay
