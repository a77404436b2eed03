#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <thread>

#include "common/base/bytes.h"
#include "common/base/clock.h"

namespace pssp::log {

// While one exists, logging never waits for standard error: lines are queued, and a thread of its own writes
// them. A line that does not fit in the queue is dropped and counted, and a later line says how many were.
//
// A program has at most one, made before and destroyed after its other threads.
class BackgroundWriter {
 public:
  static constexpr size_t kMaxQueuedBytes = kMiB;
  static constexpr std::chrono::seconds kPatienceAtExit{2};

  BackgroundWriter();
  BackgroundWriter(const BackgroundWriter&) = delete;
  BackgroundWriter& operator=(const BackgroundWriter&) = delete;
  // Waits until the queue has been written, or standard error has taken nothing for kPatienceAtExit.
  ~BackgroundWriter();

  // Any thread. Queues the line if there is a BackgroundWriter, and otherwise writes it.
  static void submit(std::string line);
  // Any thread. The lines that did not fit in the queue or could not be written; 0 without a
  // BackgroundWriter.
  static uint64_t dropped_lines();

  class Queue;

 private:
  std::shared_ptr<Queue> queue_;  // Shared with the thread, which may have to be left behind in a write.
  std::thread thread_;
};

}  // namespace pssp::log
