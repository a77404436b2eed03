#pragma once

#include <array>
#include <atomic>
#include <deque>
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
  std::string hash;  // The hash that was made, if one was asked for.
};

// Computes Argon2id hashes, one after another, on a thread of its own.
class HashWorker {
 public:
  explicit HashWorker(io::Doorbell& control);

  // The thread's body. It returns after stop(), without doing the jobs that still wait.
  void run();
  // One step of run(). Returns false if no job was waiting.
  bool do_next_job();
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
  enum class Weight { light, heavy };
  enum class Priority { management, login };
  using Callback = std::function<void(HashResult)>;

  struct JobId {
    Priority priority;
    uint64_t number;
    auto operator<=>(const JobId&) const = default;
  };

  HashPool(uint32_t workers_per_team, io::Doorbell& control);

  // The caller starts a thread for each worker.
  std::vector<HashWorker*> workers(Weight weight);
  void stop();

  // `done` is called from poll(). Returns nothing if the job is a heavy login and too many of those wait
  // already. The limits on connections and requests bound the other jobs.
  std::optional<JobId> submit(Priority priority, HashJob job, Callback done);
  // The job's callback will not be called.
  void cancel(JobId id);

  // Each turn: delivers results and feeds the workers.
  void poll();

  size_t waiting(Weight weight) const { return teams_[static_cast<size_t>(weight)].waiting.size(); }

 private:
  struct Worker {
    std::unique_ptr<HashWorker> thread;
    std::deque<JobId> running;  // The jobs that were sent to it, oldest first.
  };

  // The workers for one weight of job.
  struct Team {
    std::vector<Worker> workers;
    std::map<JobId, HashJob> waiting;
    size_t jobs_per_worker = 0;
  };

  void collect(Worker& worker);
  static void feed(Team& team);

  std::array<Team, 2> teams_;
  std::map<JobId, Callback> callbacks_;
  uint64_t submitted_ = 0;
};

}  // namespace pssp::control
