#include "bench/load/fleet.h"

#include "common/base/failure.h"
#include "common/base/text.h"

namespace pssp::bench {
namespace {

// In the order of Protocol.
constexpr std::array kClientMakers{make_pssp_client, make_nats_client, make_mqtt_client, make_redis_client,
                                   make_relay_client};

}  // namespace

std::unique_ptr<io::EventLoop> make_loop(io::Doorbell& doorbell, Duration busy_poll) {
  const io::Backend backend = io::why_io_uring_is_unusable() ? io::Backend::epoll : io::Backend::io_uring;
  return io::EventLoop::create({backend, busy_poll}, doorbell);
}

std::string run_name() {
  return concat("bench-", load_be<uint32_t>(crypto::random_bytes(sizeof(uint32_t)).data()));
}

// A paced run spins, so that the generator's own wake-ups are not measured.
Fleet::Fleet(const Options& options, Observer& observer)
    : options_(options),
      target_(options),
      observer_(observer),
      loop_(make_loop(doorbell_, options.rate > 0 ? options.spin : Duration::zero())) {}

Client& Fleet::add(Role role) {
  clients_.push_back(kClientMakers.at(static_cast<size_t>(options_.protocol))(*this, std::move(role)));
  clients_.back()->connect(*loop_);
  next_ping_ = std::min(next_ping_, now() + ping_interval());
  return *clients_.back();
}

void Fleet::await_ready(size_t stragglers) {
  await_all(ready_, stragglers, "ready");
}

void Fleet::leave() {
  for (const std::unique_ptr<Client>& client : clients_) client->leave();
  await_all(left_, 0, "done");
}

void Fleet::await_all(const size_t& counter, size_t stragglers, std::string_view state) {
  Instant deadline = Clock::now() + options_.patience;
  while (counter + stragglers < clients_.size()) {
    const size_t before = counter;
    turn(deadline);
    if (counter > before) deadline = now() + options_.patience;
    if (counter == before && now() >= deadline) {
      throw Failure(concat(target_.address.to_string(), ": only ", counter, " of ", clients_.size(),
                           " connections were ", state, " in time; check the protocol and the server's log"));
    }
  }
}

void Fleet::turn(Instant deadline) {
  keep_alive();
  for (Client* client : to_flush_) client->flush();
  to_flush_.clear();
  loop_->poll(std::min(deadline, next_ping_));
  if (!failure_.empty()) throw Failure(failure_);
}

// The pings are spread evenly, as those of independent devices are.
void Fleet::keep_alive() {
  while (next_ping_ <= now()) {
    clients_[pings_++ % clients_.size()]->keep_alive();
    next_ping_ += ping_interval();
  }
}

Duration Fleet::ping_interval() const {
  return Duration(std::chrono::seconds(options_.keep_alive_seconds)) / std::ssize(clients_);
}

void Fleet::fail(std::string_view reason) {
  if (failure_.empty()) failure_ = concat(target_.address.to_string(), ": ", printable(reason));
}

}  // namespace pssp::bench
