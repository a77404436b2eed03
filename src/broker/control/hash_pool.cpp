#include "broker/control/hash_pool.h"

#include <algorithm>

#include "common/crypto/primitives.h"

namespace pssp::control {
namespace {

// In KiB times passes: about two milliseconds.
constexpr uint64_t kMaxLightEffort = 2048;
// Enough to keep a worker busy through a long turn of the control thread. It is also the pipes' capacity.
constexpr size_t kLightJobsPerWorker = 64;
// A longer queue would outlast a client's patience.
constexpr size_t kHeavyWaitingPerWorker = 128;

HashResult perform(const HashJob& job) {
  if (!job.hash.empty()) return {auth::verify_password(job.password, job.hash)};
  try {
    return {.hash = auth::hash_password(job.password, job.cost.memory_kib, job.cost.passes)};
  } catch (const Failure& failure) {
    log::error(failure.what());
    return {auth::Verification::unavailable};
  }
}

HashPool::Weight weight_of(const HashJob& job) {
  const uint64_t effort =
      job.hash.empty() ? uint64_t{job.cost.memory_kib} * job.cost.passes : auth::hash_effort(job.hash);
  return effort <= kMaxLightEffort ? HashPool::Weight::light : HashPool::Weight::heavy;
}

}  // namespace

HashWorker::HashWorker(io::Doorbell& control)
    : jobs_(kLightJobsPerWorker, control, doorbell_), results_(kLightJobsPerWorker, doorbell_, control) {}

void HashWorker::run() {
  while (true) {
    doorbell_.begin_turn();
    if (stopping_.load()) return;
    if (!do_next_job()) doorbell_.sleep_until(kNever);
  }
}

bool HashWorker::do_next_job() {
  std::optional<HashJob> job = jobs_.receive();
  if (!job) return false;
  results_.send(perform(*job));
  crypto::wipe(job->password);
  return true;
}

void HashWorker::stop() {
  stopping_.store(true);
  doorbell_.ring();
}

HashPool::HashPool(uint32_t workers_per_team, io::Doorbell& control) {
  teams_[static_cast<size_t>(Weight::light)].jobs_per_worker = kLightJobsPerWorker;
  teams_[static_cast<size_t>(Weight::heavy)].jobs_per_worker = 1;
  for (Team& team : teams_) {
    team.workers = std::vector<Worker>(workers_per_team);
    for (Worker& worker : team.workers) worker.thread = std::make_unique<HashWorker>(control);
  }
}

std::vector<HashWorker*> HashPool::workers(Weight weight) {
  std::vector<HashWorker*> threads;
  for (Worker& worker : teams_[static_cast<size_t>(weight)].workers) threads.push_back(worker.thread.get());
  return threads;
}

void HashPool::stop() {
  for (Team& team : teams_) {
    for (Worker& worker : team.workers) worker.thread->stop();
  }
}

std::optional<HashPool::JobId> HashPool::submit(Priority priority, HashJob job, Callback done) {
  const Weight weight = weight_of(job);
  Team& team = teams_[static_cast<size_t>(weight)];
  if (weight == Weight::heavy && priority == Priority::login &&
      team.waiting.size() >= kHeavyWaitingPerWorker * team.workers.size()) {
    return std::nullopt;
  }
  const JobId id{priority, ++submitted_};
  team.waiting.emplace(id, std::move(job));
  callbacks_.emplace(id, std::move(done));
  feed(team);
  return id;
}

void HashPool::cancel(JobId id) {
  callbacks_.erase(id);
  for (Team& team : teams_) team.waiting.erase(id);
}

void HashPool::poll() {
  for (Team& team : teams_) {
    for (Worker& worker : team.workers) collect(worker);
    feed(team);
  }
}

void HashPool::collect(Worker& worker) {
  while (std::optional<HashResult> result = worker.thread->results_.receive()) {
    const auto callback = callbacks_.extract(worker.running.front());
    worker.running.pop_front();
    if (callback) callback.mapped()(std::move(*result));
  }
}

void HashPool::feed(Team& team) {
  const auto by_load = [](const Worker& a, const Worker& b) { return a.running.size() < b.running.size(); };
  while (!team.waiting.empty()) {
    Worker& worker = *std::min_element(team.workers.begin(), team.workers.end(), by_load);
    if (worker.running.size() == team.jobs_per_worker) return;
    const auto next = team.waiting.extract(team.waiting.begin());
    worker.running.push_back(next.key());
    worker.thread->jobs_.send(std::move(next.mapped()));
  }
}

}  // namespace pssp::control
