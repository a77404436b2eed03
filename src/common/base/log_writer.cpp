#include "common/base/log_writer.h"

#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>

#include "common/base/log.h"

namespace pssp::log {
namespace {

std::atomic<BackgroundWriter::Queue*> active_queue = nullptr;

// One write for each line keeps it apart from those of other processes on the same pipe.
bool write_to_stderr(std::string_view line) {
  while (!line.empty()) {
    const ssize_t written = ::write(STDERR_FILENO, line.data(), line.size());
    if (written >= 0) {
      line.remove_prefix(written);
    } else if (errno == EAGAIN) {
      pollfd writable{.fd = STDERR_FILENO, .events = POLLOUT};
      poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

}  // namespace

// The mutex is never held during a write.
class BackgroundWriter::Queue {
 public:
  void add(std::string line) {
    const std::lock_guard lock(mutex_);
    if (queued_bytes_ + line.size() > kMaxQueuedBytes) {
      ++dropped_;
      ++(lines_.empty() ? unreported_ : lines_.back().dropped_after);
      return;
    }
    queued_bytes_ += line.size();
    lines_.push_back({std::move(line)});
    has_lines_.notify_one();
  }

  // The writing thread's body.
  void write_until_closed() {
    std::unique_lock lock(mutex_);
    while (true) {
      has_lines_.wait(lock, [this] { return !lines_.empty() || closing_; });
      if (lines_.empty()) break;
      write_first(lock);
      ++attempts_;
    }
    finished_ = true;
    has_finished_.notify_one();
  }

  // Returns false if the writing thread is stuck.
  bool close() {
    std::unique_lock lock(mutex_);
    closing_ = true;
    has_lines_.notify_one();
    uint64_t attempts_before = attempts_;
    while (!has_finished_.wait_for(lock, kPatienceAtExit, [this] { return finished_; })) {
      if (attempts_ == attempts_before) return false;
      attempts_before = attempts_;
    }
    return true;
  }

  uint64_t dropped() const { return dropped_.load(); }

 private:
  struct Line {
    std::string text;
    uint64_t dropped_after = 0;  // How many were dropped between this line and the next.
  };

  // Writes the first line, and then says how many lines are missing at that place.
  void write_first(std::unique_lock<std::mutex>& lock) {
    const Line line = std::move(lines_.front());
    lines_.pop_front();
    queued_bytes_ -= line.text.size();
    uint64_t missing = unreported_ + line.dropped_after;
    unreported_ = 0;

    lock.unlock();
    if (!write_to_stderr(line.text)) {
      ++dropped_;
      ++missing;
    } else if (missing > 0 && write_to_stderr(describe_dropped(missing))) {
      missing = 0;
    }
    lock.lock();
    unreported_ += missing;
  }

  static std::string describe_dropped(uint64_t count) {
    return format_line(format(), unix_microseconds(), Level::warning,
                       "log lines were dropped, because standard error did not take them",
                       {{"dropped", count}});
  }

  std::mutex mutex_;
  std::condition_variable has_lines_;
  std::condition_variable has_finished_;
  std::deque<Line> lines_;
  size_t queued_bytes_ = 0;
  uint64_t unreported_ = 0;  // Dropped lines that no queued line accounts for.
  uint64_t attempts_ = 0;    // Lines that the writing thread is done with.
  bool closing_ = false;
  bool finished_ = false;
  std::atomic<uint64_t> dropped_ = 0;
};

BackgroundWriter::BackgroundWriter()
    : queue_(std::make_shared<Queue>()), thread_([queue = queue_] { queue->write_until_closed(); }) {
  pthread_setname_np(thread_.native_handle(), "pssp-log");
  active_queue.store(queue_.get());
}

BackgroundWriter::~BackgroundWriter() {
  active_queue.store(nullptr);
  queue_->close() ? thread_.join() : thread_.detach();
}

void BackgroundWriter::submit(std::string line) {
  if (Queue* queue = active_queue.load()) return queue->add(std::move(line));
  // If this fails, there is nowhere left to say so.
  write_to_stderr(line);
}

uint64_t BackgroundWriter::dropped_lines() {
  const Queue* queue = active_queue.load();
  return queue != nullptr ? queue->dropped() : 0;
}

}  // namespace pssp::log
