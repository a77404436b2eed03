#include "broker/control/login/data_listeners.h"

#include <malloc.h>

#include <algorithm>

#include "broker/control/listening.h"

namespace pssp::control {
namespace {

constexpr std::chrono::milliseconds kHandshakeRation{2};

constexpr size_t kStormLogins = 256;
constexpr std::chrono::seconds kCalmAfterStorm{2};

// What clients may not have: the threads' own descriptors, and enough for the database, a backup, a reload,
// management and metrics to go on working when devices have taken the rest.
uint64_t reserved_descriptors(const Context& context) {
  const uint64_t hash_workers = 2 * context.hashes.workers(HashPool::Lane::light).size();
  const uint64_t fixed =
      16 + 2 * context.sessions.cores().size() + hash_workers + context.config().listeners.size();
  return fixed + std::clamp<uint64_t>(context.figures.descriptor_limit / 16, 8, 256);
}

void work_on_first(std::deque<std::weak_ptr<Login>>& queue) {
  const std::shared_ptr<Login> login = queue.front().lock();
  queue.pop_front();
  if (login) login->work_on_handshake();
}

}  // namespace

DataListeners::DataListeners(Context& context) : context_(context), storm_over_(context.timers) {
  const uint64_t limit = context.figures.descriptor_limit = raise_descriptor_limit();
  descriptors_for_clients_ = limit - std::min(reserved_descriptors(context), limit - 1);
  const std::vector<config::Listener>& listeners = context.config().listeners;
  for (size_t index = 0; index < listeners.size(); ++index) {
    auto on_accepted = [this, index](UniqueFd socket, const SocketAddress& from) {
      logins_.add(context_, std::move(socket), from, index, queues_).start();
      regulate_accepting();
    };
    acceptors_.push_back(start_listening(context, security_name(listeners[index].security),
                                         listeners[index].bind, on_accepted));
  }
}

void DataListeners::poll() {
  run_handshakes();
  logins_.sweep();
  regulate_accepting();
  release_memory_after_storm();
  context_.figures.pending_logins = logins_.size();
}

// Handshakes that have begun come first. In a storm some clients then get in at once, rather than all of them
// getting halfway and timing out together.
void DataListeners::run_handshakes() {
  if (!has_work()) return;
  const Instant end = Clock::now() + kHandshakeRation;
  if (!queues_.to_greet.empty()) work_on_first(queues_.to_greet);
  while (has_work() && Clock::now() < end) {
    work_on_first(queues_.to_continue.empty() ? queues_.to_greet : queues_.to_continue);
  }
}

void DataListeners::regulate_accepting() {
  const bool out_of_descriptors = logins_.size() + context_.sessions.count() >= descriptors_for_clients_;
  // Clients that left while they were queued still take up room there.
  const size_t pending = std::max(logins_.size(), queues_.to_greet.size() + queues_.to_continue.size());
  const bool has_room = !out_of_descriptors && pending < context_.config().limits.max_pending_logins;
  if (std::exchange(accepting_, has_room) == has_room) return;
  for (const auto& acceptor : acceptors_) has_room ? acceptor->resume() : acceptor->pause();
  if (has_room) return;

  ++context_.figures.accept_stalls;
  if (context_.now() < quiet_until_) return;
  quiet_until_ = context_.now() + std::chrono::seconds(10);
  if (out_of_descriptors) {
    log::warning("out of descriptors, so new connections wait; raise LimitNOFILE or ulimit -n",
                 {{"limit", context_.figures.descriptor_limit}});
  } else {
    log::warning("max_pending_logins is reached, so new connections wait", {{"limit", pending}});
  }
}

// What the handshakes freed lies between what their sessions keep, where glibc would hold on to it.
void DataListeners::release_memory_after_storm() {
  const bool was_in_storm = std::exchange(in_storm_, logins_.size() >= kStormLogins);
  if (in_storm_) return storm_over_.cancel();
  if (was_in_storm) storm_over_.set(context_.now() + kCalmAfterStorm, [] { malloc_trim(0); });
}

void DataListeners::stop() {
  acceptors_.clear();
  logins_.for_each([](Login& login) { login.stop(); });
}

}  // namespace pssp::control
