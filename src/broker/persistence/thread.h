#pragma once

#include <memory>
#include <string>

#include "broker/messages/memory_budget.h"
#include "broker/messages/storage_links.h"
#include "broker/persistence/store/lock.h"

namespace pssp::persistence {

class Engine;

// The persistence thread: it gives the Engine its turns and the time, and sleeps in between.
class Thread {
 public:
  // Takes the lock, and opens, migrates and recovers the database. Throws a Failure that says what to do.
  Thread(std::shared_ptr<const config::Config> config, messages::StorageLinks& links,
         messages::MemoryBudget& memory, bool uses_io_uring);
  ~Thread();

  // The thread's body. Returns true after messages::Stop, and false once storage has failed; if that happened
  // before Stop, it has sent messages::StorageFailed. It has logged the cause.
  bool run();

 private:
  void turn();
  void wait_for_work();
  void send_stats(Now now);
  void report_failure(const std::string& cause);

  messages::StorageLinks& links_;
  store::Lock lock_;
  std::unique_ptr<Engine> engine_;
  std::chrono::microseconds busy_poll_;
  Instant last_turn_ = Clock::now();
  Instant next_turn_ = last_turn_;  // At the latest.
  Instant next_stats_;
  Duration busy_{};
};

}  // namespace pssp::persistence
