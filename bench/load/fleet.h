#pragma once

#include <memory>
#include <vector>

#include "bench/load/client.h"
#include "bench/load/meter.h"

namespace pssp::bench {

class Observer {
 public:
  virtual void on_message(Client& subscriber, std::string_view payload) = 0;
  virtual void on_confirmed(uint64_t publishes) = 0;

 protected:
  ~Observer() = default;
};

// On io_uring where that is usable.
std::unique_ptr<io::EventLoop> make_loop(io::Doorbell& doorbell, Duration busy_poll = {});

// Random, so that runs can share a server.
std::string run_name();

// All connections of a run, on one event loop. Any connection's failure is thrown from the next turn.
class Fleet {
 public:
  Fleet(const Options& options, Observer& observer);

  // Starts to connect.
  Client& add(Role role);
  // Returns once all clients but `stragglers` are logged in and subscribed.
  void await_ready(size_t stragglers = 0);
  void leave();

  // Sends what was written, then handles input, waiting for some until `deadline` at the latest.
  void turn(Instant deadline);
  Instant now() const { return loop_->now(); }
  Usage usage() const { return Usage::read(options_.server_pid, loop_->busy_time()); }

  // For the clients.
  const Options& options() const { return options_; }
  const Target& target() const { return target_; }
  Observer& observer() { return observer_; }
  io::BufferPool& buffers() { return buffers_; }
  void flush_later(Client& client) { to_flush_.push_back(&client); }
  void count_ready() { ++ready_; }
  void count_left() { ++left_; }
  void fail(std::string_view reason);

 private:
  void await_all(const size_t& counter, size_t stragglers, std::string_view state);
  void keep_alive();
  Duration ping_interval() const;

  const Options& options_;
  const Target target_;
  Observer& observer_;
  io::Doorbell doorbell_;
  std::unique_ptr<io::EventLoop> loop_;
  std::vector<std::unique_ptr<Client>> clients_;
  io::BufferPool buffers_;  // Shared, so that they stay in the cache.
  std::vector<Client*> to_flush_;
  size_t ready_ = 0;
  size_t left_ = 0;
  size_t pings_ = 0;
  Instant next_ping_ = kNever;
  std::string failure_;
};

}  // namespace pssp::bench
