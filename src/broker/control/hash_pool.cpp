#include "broker/control/hash_pool.h"

#include <algorithm>

#include "common/crypto/primitives.h"

namespace pssp::control {
namespace {

// In KiB times passes: about two milliseconds.
constexpr uint64_t kMaxLightEffort = 2048;
// Enough to keep a worker busy through a long turn of the control thread. It is also the pipes' capacity.
constexpr size_t kLightJobsPerWorker = 64;
// A longer queue would outlast the login timeout.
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

HashPool::Lane lane_for(const HashJob& job) {
  const uint64_t effort =
      job.hash.empty() ? uint64_t{job.cost.memory_kib} * job.cost.passes : auth::hash_effort(job.hash);
  return effort <= kMaxLightEffort ? HashPool::Lane::light : HashPool::Lane::heavy;
}

}  // namespace

HashWorker::HashWorker(io::Doorbell& control)
    : jobs_(kLightJobsPerWorker, control, doorbell_), results_(kLightJobsPerWorker, doorbell_, control) {}

void HashWorker::run() {
  while (true) {
    doorbell_.begin_turn();
    if (stopping_.load()) return;
    if (std::optional<HashJob> job = jobs_.receive()) {
      results_.send(perform(*job));
      crypto::wipe(job->password);
    } else {
      doorbell_.sleep_until(kNever);
    }
  }
}

void HashWorker::stop() {
  stopping_.store(true);
  doorbell_.ring();
}

HashPool::HashPool(uint32_t workers_per_lane, io::Doorbell& control) {
  lanes_[static_cast<size_t>(Lane::light)].jobs_per_worker = kLightJobsPerWorker;
  lanes_[static_cast<size_t>(Lane::heavy)].jobs_per_worker = 1;
  for (LaneState& lane : lanes_) {
    lane.workers = std::vector<Worker>(workers_per_lane);
    for (Worker& worker : lane.workers) worker.thread = std::make_unique<HashWorker>(control);
  }
}

std::vector<HashWorker*> HashPool::workers(Lane lane) {
  std::vector<HashWorker*> threads;
  for (Worker& worker : lanes_[static_cast<size_t>(lane)].workers) threads.push_back(worker.thread.get());
  return threads;
}

void HashPool::stop() {
  for (LaneState& lane : lanes_) {
    for (Worker& worker : lane.workers) worker.thread->stop();
  }
}

std::optional<HashPool::JobId> HashPool::submit(Priority priority, HashJob job, Callback done) {
  const Lane which = lane_for(job);
  LaneState& lane = lanes_[static_cast<size_t>(which)];
  if (which == Lane::heavy && priority == Priority::login &&
      lane.waiting.size() >= kHeavyWaitingPerWorker * lane.workers.size()) {
    return std::nullopt;
  }
  const JobId id{priority, ++submitted_};
  lane.waiting.emplace(id, std::move(job));
  callbacks_.emplace(id, std::move(done));
  feed(lane);
  return id;
}

void HashPool::cancel(JobId id) {
  callbacks_.erase(id);
  for (LaneState& lane : lanes_) lane.waiting.erase(id);
}

void HashPool::poll() {
  for (LaneState& lane : lanes_) {
    for (Worker& worker : lane.workers) collect(worker);
    feed(lane);
  }
}

void HashPool::collect(Worker& worker) {
  while (std::optional<HashResult> result = worker.thread->results_.receive()) {
    const auto callback = callbacks_.extract(worker.running.front());
    worker.running.pop_front();
    if (callback) callback.mapped()(std::move(*result));
  }
}

void HashPool::feed(LaneState& lane) {
  const auto by_load = [](const Worker& a, const Worker& b) { return a.running.size() < b.running.size(); };
  while (!lane.waiting.empty()) {
    Worker& worker = *std::min_element(lane.workers.begin(), lane.workers.end(), by_load);
    if (worker.running.size() == lane.jobs_per_worker) return;
    const auto next = lane.waiting.extract(lane.waiting.begin());
    worker.running.push_back(next.key());
    worker.thread->jobs_.send(std::move(next.mapped()));
  }
}

}  // namespace pssp::control
