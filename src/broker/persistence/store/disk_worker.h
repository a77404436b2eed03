#pragma once

#include <cerrno>
#include <functional>
#include <string>
#include <thread>

#include "broker/persistence/store/disk.h"
#include "common/io/pipe.h"

namespace pssp::store {

// Turns the result of a system call into what a job returns.
inline int errno_if_failed(int64_t result) {
  return result < 0 ? errno : 0;
}

// A thread that makes blocking system calls for the persistence thread, one at a time and in order. It starts
// with its first job, and so shares the CPUs of the thread that gives it that.
class DiskWorker {
 public:
  // `owner` is the doorbell of the thread that calls these methods.
  DiskWorker(std::string name, io::Doorbell& owner)
      : name_(std::move(name)),
        jobs_(kQueueJobs, owner, doorbell_),
        finished_(kQueueJobs, doorbell_, owner) {}
  DiskWorker(const DiskWorker&) = delete;
  DiskWorker& operator=(const DiskWorker&) = delete;
  // Waits for the job that is running, and drops the rest.
  ~DiskWorker();

  // `work` runs on the worker and returns 0 or an errno value. poll() passes that to `done`.
  void start(std::function<int()> work, Disk::Done done);
  // Returns whether any job had finished.
  bool poll();
  bool has_finished_something() const { return finished_.depth() > 0; }
  bool is_idle() const { return unreported_ == 0; }

 private:
  static constexpr size_t kQueueJobs = 64;

  // It makes the round trip, so that whatever it holds is freed by the owner.
  struct Job {
    std::function<int()> work;
    Disk::Done done;
    int error = 0;
  };

  void run(const std::stop_token& stop);

  std::string name_;
  io::Doorbell doorbell_;
  io::Pipe<Job> jobs_;
  io::Pipe<Job> finished_;
  size_t unreported_ = 0;
  std::jthread thread_;
};

}  // namespace pssp::store
