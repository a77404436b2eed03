#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "broker/auth/password.h"
#include "broker/config/config.h"
#include "common/io/pipe.h"

namespace pssp::control {

// Verifies `password` against `hash`, or hashes it at `cost` if `hash` is empty.
struct HashJob {
  std::string password;
  std::string hash;
  config::HashCost cost;
};

struct HashResult {
  auth::Verification verification = auth::Verification::mismatch;  // `unavailable` for any job that failed.
  std::string hash;                                                // The new one.
};

// One thread's worth of Argon2id.
class HashWorker {
 public:
  explicit HashWorker(io::Doorbell& control);

  // The thread's body. It returns after stop(), leaving its queue as it is.
  void run();
  // Any thread.
  void stop();

 private:
  friend class HashPool;

  io::Doorbell doorbell_;
  io::Pipe<HashJob> jobs_;
  io::Pipe<HashResult> results_;  // In the order of the jobs.
  std::atomic<bool> stopping_ = false;
};

// Spreads jobs over the hash workers. Light jobs (generated passwords) and heavy ones (chosen passwords) have
// threads of their own, so a flood of guesses at an administrator's password delays no device. Jobs wait here
// rather than with a worker, where one whose client has gone can still be withdrawn. Control thread only.
class HashPool {
 public:
  enum class Lane { light, heavy };
  enum class Priority { management, login };
  using Callback = std::function<void(HashResult)>;

  struct JobId {
    Priority priority;
    uint64_t number;
    auto operator<=>(const JobId&) const = default;
  };

  HashPool(uint32_t workers_per_lane, io::Doorbell& control);

  // For whoever starts their threads.
  std::vector<HashWorker*> workers(Lane lane);
  void stop();

  // `done` is called from poll(). Null if this is a heavy login and too many wait already; the limits on
  // connections and requests bound the rest.
  std::optional<JobId> submit(Priority priority, HashJob job, Callback done);
  // Its callback will not be called.
  void cancel(JobId id);

  // Each turn: delivers results and feeds the workers.
  void poll();

  size_t waiting(Lane lane) const { return lanes_[static_cast<size_t>(lane)].waiting.size(); }

 private:
  struct Worker {
    std::unique_ptr<HashWorker> thread;
    std::deque<JobId> running;
  };

  struct LaneState {
    std::vector<Worker> workers;
    std::map<JobId, HashJob> waiting;
    size_t jobs_per_worker = 0;
  };

  void collect(Worker& worker);
  static void feed(LaneState& lane);

  std::array<LaneState, 2> lanes_;
  std::map<JobId, Callback> callbacks_;
  uint64_t submitted_ = 0;
};

}  // namespace pssp::control
