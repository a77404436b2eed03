#include "broker/control/login/data_listeners.h"

#include <malloc.h>

#include <algorithm>

namespace pssp::control {
namespace {

constexpr std::chrono::milliseconds kHandshakeRation{2};

// When this many logins have been pending, and then fewer for a while, their memory goes back to the system.
constexpr size_t kStormLogins = 256;
constexpr std::chrono::seconds kCalmAfterStorm{2};

// What clients may not have: the threads' own descriptors, and enough for the database, a backup, a reload,
// management and metrics to go on working when devices have taken the rest.
uint64_t reserved_descriptors(const Login::Services& services, size_t listeners, uint64_t limit) {
  const uint64_t hash_workers = 2 * services.hashes.workers(HashPool::Weight::light).size();
  const uint64_t fixed = 16 + 2 * services.cores.states().size() + hash_workers + listeners;
  return fixed + std::clamp<uint64_t>(limit / 16, 8, 256);
}

std::string_view role_of(const config::Listener& listener) {
  return listener.protocol == config::Protocol::pssp ? config::to_string(listener.security)
                                                     : config::to_string(listener.protocol);
}

void work_on_first(std::deque<std::weak_ptr<Login>>& queue) {
  const std::shared_ptr<Login> login = queue.front().lock();
  queue.pop_front();
  if (login) login->work_on_handshake();
}

}  // namespace

DataListeners::DataListeners(const PeerHost& host, const Login::Services& services, AddressCounts& addresses)
    : host_(host),
      services_(services),
      pending_(services.cores.budget()),
      logins_(host, addresses, stage::kLogin),
      storm_over_(host.deadlines) {
  const std::vector<config::Listener>& listeners = host.config().listeners;
  const uint64_t reserved = reserved_descriptors(services, listeners.size(), descriptor_limit_);
  descriptors_for_clients_ = descriptor_limit_ - std::min(reserved, descriptor_limit_ - 1);
  for (size_t index = 0; index < listeners.size(); ++index) {
    sockets_.emplace_back(host.loop, role_of(listeners[index]), listeners[index].bind,
                          [this, index](UniqueFd socket, const SocketAddress& from) {
                            on_accepted(index, std::move(socket), from);
                          });
  }
}

void DataListeners::on_accepted(size_t listener, UniqueFd socket, const SocketAddress& from) {
  std::optional<Arrival> arrival = logins_.receive(std::move(socket), from);
  if (!arrival) return;
  if (Login* replaced = has_room() ? nullptr : find_replaceable()) replaced->give_way();
  logins_.add(std::move(*arrival), listener, services_, pending_).start();
  regulate_accepting();
}

void DataListeners::poll() {
  run_handshakes();
  logins_.sweep();
  regulate_accepting();
  release_memory_after_storm();
  pending_.memory.settle();
}

// Handshakes that have begun come first. In a storm some clients then get in at once, rather than all of them
// getting halfway and timing out together.
void DataListeners::run_handshakes() {
  if (!has_work()) return;
  const Instant end = Clock::now() + kHandshakeRation;
  if (!pending_.to_greet.empty()) work_on_first(pending_.to_greet);
  while (has_work() && Clock::now() < end) {
    work_on_first(pending_.to_continue.empty() ? pending_.to_greet : pending_.to_continue);
  }
}

bool DataListeners::is_out_of_descriptors() const {
  return logins_.size() + services_.cores.session_count() >= descriptors_for_clients_;
}

bool DataListeners::has_room() const {
  // Clients that left while they were queued still take up room in the queues.
  return !is_out_of_descriptors() &&
         std::max(logins_.size(), queued()) < host_.config().limits.max_pending_logins;
}

Login* DataListeners::find_replaceable() const {
  // While most logins wait for the broker, room comes by itself. So a storm of real clients replaces nobody.
  const size_t silent = pending_.silent.size();
  if (silent == 0 || 2 * silent < std::max(logins_.size(), queued())) return nullptr;
  const auto& [key, login] = *pending_.silent.begin();
  return host_.deadlines.now() - key.first >= kLeastPatience ? login : nullptr;
}

// A silent login has a timer set, so the thread wakes often enough to see it become replaceable.
void DataListeners::regulate_accepting() {
  if (pending_.stop_error) return;
  const bool may_accept = has_room() || find_replaceable() != nullptr;
  if (may_accept == accepting_) return;
  accepting_ = may_accept;
  for (ListeningSocket& socket : sockets_) socket.set_accepting(accepting_);
  if (!accepting_) note_stall();
}

void DataListeners::note_stall() {
  ++stalls_;
  if (host_.loop.now() < quiet_until_) return;
  quiet_until_ = host_.loop.now() + kStallWarningInterval;
  if (is_out_of_descriptors()) {
    log::warning("out of descriptors, so new connections wait; raise LimitNOFILE or ulimit -n",
                 {{"limit", descriptor_limit_}});
  } else {
    log::warning("max_pending_logins is reached, so new connections wait",
                 {{"limit", host_.config().limits.max_pending_logins}});
  }
}

uint64_t DataListeners::stalls() const {
  uint64_t total = stalls_;
  for (const ListeningSocket& socket : sockets_) total += socket.stalls();
  return total;
}

// What the handshakes freed lies between what their sessions keep, where glibc would hold on to it.
void DataListeners::release_memory_after_storm() {
  const bool was_in_storm = in_storm_;
  in_storm_ = logins_.size() >= kStormLogins;
  if (in_storm_) return storm_over_.cancel();
  if (was_in_storm) storm_over_.set(kCalmAfterStorm, [] { malloc_trim(0); });
}

void DataListeners::stop(const wire::Error& error) {
  pending_.stop_error = error;
  for (ListeningSocket& socket : sockets_) socket.close();
  logins_.for_each([](Login& login) { login.stop(); });
}

}  // namespace pssp::control
