#include "broker/persistence/store/disk_worker.h"

#include <pthread.h>

namespace pssp::store {

DiskWorker::~DiskWorker() {
  thread_.request_stop();
  doorbell_.ring();
}

void DiskWorker::start(std::function<int()> work, Disk::Done done) {
  if (!thread_.joinable()) thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
  ++unreported_;
  jobs_.send({std::move(work), std::move(done)});
}

bool DiskWorker::poll() {
  jobs_.flush();
  bool has_reported = false;
  while (const std::optional<Job> job = finished_.receive()) {
    --unreported_;
    has_reported = true;
    job->done(job->error);
  }
  return has_reported;
}

void DiskWorker::run(const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), name_.c_str());
  for (doorbell_.begin_turn(); !stop.stop_requested(); doorbell_.begin_turn()) {
    finished_.flush();
    if (std::optional<Job> job = jobs_.receive()) {
      job->error = job->work();
      finished_.send(std::move(*job));
    } else {
      doorbell_.sleep_until(kNever);
    }
  }
}

}  // namespace pssp::store
