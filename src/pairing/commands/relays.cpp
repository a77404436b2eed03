#include "pairing/commands/relays.h"

#include <algorithm>
#include <csignal>
#include <functional>

#include "common/base/text.h"

namespace pssp::pairing::commands {
namespace {

// How long the other relays get once one is ready, and how long the last message gets.
constexpr auto kGrace = std::chrono::seconds(2);
constexpr auto kClosingGrace = std::chrono::milliseconds(300);

websocket::Limits client_limits(Duration connect_timeout) {
  // The largest event that NIP-44 allows fits, and the session's timeouts come before this lifetime.
  return {.message_bytes = 128 * kKiB, .handshake = connect_timeout, .lifetime = std::chrono::hours(24)};
}

// Loading the system's roots takes long enough to skip it where it is not needed.
websocket::TlsContext trust_for(const std::vector<RelayUrl>& urls, const std::string& ca_file) {
  const bool tls = std::any_of(urls.begin(), urls.end(), [](const RelayUrl& url) { return url.tls; });
  return tls || !ca_file.empty() ? websocket::client_tls(ca_file) : nullptr;
}

}  // namespace

Relays::Relays(std::vector<RelayUrl> urls, const std::string& ca_file, Duration connect_timeout)
    : urls_(std::move(urls)),
      connect_timeout_(connect_timeout),
      loop_(*this, client_limits(connect_timeout), trust_for(urls_, ca_file)) {
  loop_.catch_signals({SIGINT, SIGTERM, SIGHUP});
}

template <typename Predicate>
bool Relays::any_usable(Predicate predicate) const {
  return std::any_of(relays_.begin(), relays_.end(), [&](const auto& entry) {
    return !entry.second.link.failure() && predicate(entry.second.link);
  });
}

std::vector<RelayUrl> Relays::connect(Session& session) {
  session_ = &session;
  Instant deadline = std::min(Clock::now() + connect_timeout_, session.deadline());
  for (const RelayUrl& url : urls_) {
    relays_.emplace(loop_.connect(url.address, url.target, url.tls), Relay{url, RelayLink(session)});
  }
  while (!interrupted_ && Clock::now() < deadline && any_usable(std::not_fn(&RelayLink::subscribed))) {
    loop_.run_one(deadline);
    if (any_usable(std::mem_fn(&RelayLink::subscribed))) deadline = std::min(deadline, Clock::now() + kGrace);
  }
  if (interrupted_) throw Failure("pairing was interrupted");

  std::vector<RelayUrl> ready;
  for (auto& [id, relay] : relays_) {
    if (!relay.link.subscribed()) relay.link.fail("it did not answer in time");
    if (!relay.link.failure()) ready.push_back(relay.url);
  }
  if (ready.empty()) throw Failure("cannot use " + problems());
  return ready;
}

void Relays::step(Instant deadline) {
  flush();
  loop_.run_one(std::min(deadline, session_->deadline()));
  session_->on_time(Now::read());
  const bool connected = any_usable([](const RelayLink&) { return true; });
  if (!connected && !session_->on_disconnected(Now::read())) stranded_ = true;
}

void Relays::finish() {
  flush();
  const Instant sent_by = Clock::now() + kGrace;
  while (Clock::now() < sent_by && any_usable(std::not_fn(&RelayLink::drained))) loop_.run_one(sent_by);
  for (const auto& [id, relay] : relays_) loop_.close(id);
  const Instant closed_by = Clock::now() + kClosingGrace;
  while (Clock::now() < closed_by && loop_.connection_count() != 0) loop_.run_one(closed_by);
}

bool Relays::all_accepted() const {
  return std::any_of(relays_.begin(), relays_.end(),
                     [](const auto& entry) { return entry.second.link.drained(); });
}

std::string Relays::problems() const {
  std::string line;
  for (const auto& [id, relay] : relays_) {
    if (!relay.link.failure() && (relay.link.drained() || !session_->finished())) continue;
    line += concat(line.empty() ? "" : "; ", "relay ", printable(relay.url.text, 100), ": ",
                   relay.link.failure().value_or("it did not answer"));
  }
  return line;
}

// Failed links get the events too, so that they do not look drained.
void Relays::flush() {
  const std::vector<Event> events = session_->take_outgoing();
  for (auto& [id, relay] : relays_) {
    // After an abort, a payload that has not left yet must not leave.
    if (!events.empty() && session_->state() == State::aborted) relay.link.discard_unsent();
    for (const Event& event : events) relay.link.publish(event);
    if (!relay.open) continue;
    if (std::optional<std::string> frame = relay.link.take_frame()) loop_.send(id, std::move(*frame));
  }
}

void Relays::on_open(websocket::ConnectionId id) {
  relays_.at(id).open = true;
  flush();
}

void Relays::on_text(websocket::ConnectionId id, std::string_view text) {
  relays_.at(id).link.on_frame(text, Now::read());
  flush();
}

void Relays::on_closed(websocket::ConnectionId id, std::string_view cause) {
  Relay& relay = relays_.at(id);
  // A relay closes without a word on a message over its size limit, and only a payload is this long.
  constexpr size_t kLargestOtherFrameBytes = 1024;
  const size_t unanswered = relay.link.unanswered_bytes();
  relay.open = false;
  relay.link.fail(unanswered > kLargestOtherFrameBytes ? concat(cause, " on a message of ", unanswered,
                                                                " bytes, which may be too large for it")
                                                       : std::string(cause));
}

void Relays::on_signal() {
  interrupted_ = true;
  session_->abort(AbortReason::user_denied, Now::read());
}

}  // namespace pssp::pairing::commands
