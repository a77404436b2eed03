#pragma once

#include <memory>

#include "broker/config/config.h"
#include "broker/messages/storage_links.h"
#include "broker/persistence/store/lock.h"
#include "common/base/clock.h"

namespace pssp::persistence {

class Engine;

// The persistence thread: it moves messages between the pipes and the Engine, and supplies the time.
class Service {
 public:
  // Takes the lock, and opens, migrates and recovers the database. Throws a Failure that says what to do.
  Service(std::shared_ptr<const config::Config> config, messages::StorageLinks& links);
  ~Service();

  // The thread's body. Returns true after messages::Stop, and false once storage has failed; if that happened
  // before Stop, it has sent messages::StorageFailed. It has logged the cause.
  bool run();

 private:
  void turn();
  void wait_for_work();
  bool is_any_core_behind() const;
  void take_publishes();
  void take_commands(Now now);
  void dispatch(Now now);
  void take_requests(Now now);
  void send_output();
  void send_stats(Now now);
  void report_failure(const std::string& cause);

  messages::StorageLinks& links_;
  store::Lock lock_;
  std::unique_ptr<Engine> engine_;
  std::chrono::microseconds busy_poll_;
  std::vector<messages::PublishBatch> publishes_;  // This turn's.
  size_t next_core_ = 0;
  bool input_remains_ = false;
  bool stopping_ = false;
  Instant next_stats_;
  Duration busy_{};
};

}  // namespace pssp::persistence
