#pragma once

#include <map>
#include <string>
#include <vector>

#include "pairing/protocol/relay_link.h"
#include "pairing/websocket/websocket.h"

namespace pssp::pairing::commands {

inline constexpr size_t kMaxRelays = 3;

// Carries one session over all of its relays at once; the session drops the duplicates. While this
// exists, SIGINT, SIGTERM and SIGHUP abort the session instead of the process.
class Relays final : websocket::Handler {
 public:
  // `ca_file` may be empty. Throws a Failure if it is unusable.
  Relays(std::vector<RelayUrl> urls, const std::string& ca_file, Duration connect_timeout);

  // Returns the relays that took the subscription, and throws a Failure if none did. The session must
  // outlive every later call.
  std::vector<RelayUrl> connect(Session& session);
  // Publishes what the session has for its peer, then waits for one thing to happen, or until `deadline`.
  void step(Instant deadline);
  // After the session's end: gives its last message a moment to get out, and closes.
  void finish();

  bool interrupted() const { return interrupted_; }
  // Whether the session ended because no relay was left.
  bool stranded() const { return stranded_; }
  // Whether some relay accepted all that the session published.
  bool all_accepted() const;
  // One line on what went wrong with each relay; empty if nothing did.
  std::string problems() const;

 private:
  struct Relay {
    RelayUrl url;
    RelayLink link;
    bool open = false;
  };

  void on_open(websocket::ConnectionId id) override;
  void on_text(websocket::ConnectionId id, std::string_view text) override;
  void on_closed(websocket::ConnectionId id, std::string_view cause) override;
  void on_signal() override;

  void flush();
  template <typename Predicate>
  bool any_usable(Predicate predicate) const;

  std::vector<RelayUrl> urls_;
  Duration connect_timeout_;
  websocket::Loop loop_;
  Session* session_ = nullptr;
  std::map<websocket::ConnectionId, Relay> relays_;
  bool interrupted_ = false;
  bool stranded_ = false;
};

}  // namespace pssp::pairing::commands
