#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

namespace pssp::recovery {

// A backup's file, and a thread for all that may wait on its disk: creating, syncing, naming and removing it.
// The owner only writes into the page cache, and polls.
class BackupFile {
 public:
  enum class Phase { creating, open, published, failed };

  struct State {
    Phase phase = Phase::creating;
    std::string draft_path;  // To write to, once it is open.
    uint64_t synced_pages = 0;
    std::string error;
  };

  BackupFile(std::string path, std::string database_path);
  BackupFile(const BackupFile&) = delete;
  BackupFile& operator=(const BackupFile&) = delete;
  // Abandons it, unless publish() was called, and waits for the thread.
  ~BackupFile();

  State state() const;
  void note_written(uint64_t pages);
  // For both, the owner has closed the file. The first of them counts.
  void publish();
  void abandon(std::string reason);

 private:
  enum class Order { none, publish, abandon };

  void give(Order order, std::string reason);
  void run();
  void keep_file();

  const std::string path_;
  const std::string database_path_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  State state_;
  uint64_t written_pages_ = 0;
  Order order_ = Order::none;
  std::string reason_;
  std::thread thread_;
};

}  // namespace pssp::recovery
