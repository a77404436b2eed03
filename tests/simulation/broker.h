#pragma once

#include <functional>
#include <memory>

#include "broker/persistence/engine.h"
#include "simulation/faulty_disk.h"

namespace pssp::test {

// Sizes with which a short run fills the WAL and the row cache many times.
inline store::Options tiny_sizes() {
  return {.reserve_bytes = 64 * kKiB,
          .growth_bytes = 0,
          .wal_bytes = 256 * kKiB,
          .checkpoint_bytes = 96 * kKiB,
          .row_bytes = 512,
          .row_cache_bytes = 4 * kKiB};
}

// The production persistence::Engine on a FaultyDisk and a made-up clock, with the other ends of its pipes.
// The caller plays the cores and the control thread.
class SimulatedBroker {
 public:
  static constexpr size_t kCores = 2;
  static constexpr const char* kPath = "/simulated/pssp.db";

  // `sizes` has only the sizes. `on_turn` runs after each start and each turn of the engine.
  SimulatedBroker(uint64_t seed, const store::Options& sizes, std::function<void()> on_turn = [] {});

  FaultyDisk disk;
  std::shared_ptr<config::Config> config = std::make_shared<config::Config>();
  Now now{Instant(std::chrono::hours(1)), 1'798'156'800'000'000};
  std::chrono::microseconds clock_error{0};  // How far ahead of `now` the wall clock is in a turn.
  messages::MemoryBudget memory{1024 * kMiB};

  void start();
  // As the end of the process: the engine, and whatever is in the pipes, are gone.
  void kill();
  persistence::Engine& engine() { return *engine_; }
  store::Log& log() { return engine_->store().log; }
  void pass(Duration time);

  // ---- These are sent with the next turn.

  template <typename Action>
  void command(messages::SessionId session, Action action) {
    commands_.push_back({session, std::move(action)});
  }
  void publish(messages::SessionId session, uint64_t publish_id, std::string_view topic,
               std::string_view payload, uint32_t expiry_seconds = 0, bool retain = false);
  // Any kind of publish. Its size is taken from `content`.
  void queue(messages::QueuedPublish publish, std::string_view content);

  void turn();
  // Empties the pipes to the cores.
  std::vector<messages::EventBatch> take_events();
  // Fills the pipes to a core, as if it had not been reading them.
  void back_up(size_t core);

  // Runs `next_turn` until the control thread has its answer.
  messages::ControlReply ask(messages::ControlRequest request, const std::function<void()>& next_turn);
  // Null if there is no such principal.
  std::optional<messages::Admitted> log_in(const std::string& client_id, const std::string& producer_id,
                                           const std::function<void()>& next_turn);

 private:
  store::Options options_;
  std::function<void()> on_turn_;
  io::Doorbell doorbell_;
  std::unique_ptr<messages::StorageLinks> links_;
  std::unique_ptr<persistence::Engine> engine_;
  messages::CommandBatch commands_;
  messages::PublishBatch publishes_;
  messages::SessionId last_session_ = 0;
};

}  // namespace pssp::test
