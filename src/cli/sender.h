#pragma once

#include <atomic>

#include "common/base/clock.h"
#include "pssp/client.h"

namespace pssp::cli {

struct SenderFlags {
  std::string profile;
  std::string producer_id;
  std::string spool;
  uint64_t spool_max_bytes = ClientOptions().spool_max_bytes;
  uint32_t timeout_seconds = 30;  // 0 for none.
};

// A client whose waits throw `timeout` once the broker has confirmed nothing for --timeout.
class Sender {
 public:
  // How often a wait looks at whether the broker is still confirming messages.
  static constexpr std::chrono::milliseconds kProgressInterval{50};

  explicit Sender(const SenderFlags& flags);

  Client& client() { return client_; }
  bool has_spool() const { return !flags_.spool.empty(); }

  // Waits for room in the buffer or the spool. `options.timeout` is kProgressInterval.
  void publish(std::string_view topic, std::string_view payload, const PublishOptions& options,
               const PublishCallback& on_done);
  // Until the broker has everything.
  void flush();
  // The same, but what is in the spool may stay there if the broker is away.
  void flush_while_reachable();
  // For a caller that waits for something else meanwhile.
  void check_progress(bool is_waiting);

  // Any thread. After a failure there is no use in publishing more, so it raises stop_request().
  void fail();
  bool has_failed() const { return has_failed_; }

 private:
  ClientOptions client_options();
  bool flush_briefly();

  const SenderFlags& flags_;
  std::atomic<bool> has_failed_ = false;
  std::atomic<bool> is_away_ = false;
  uint64_t published_ = 0;
  uint64_t confirmed_ = 0;
  Instant waiting_since_ = kNever;
  Client client_;
};

}  // namespace pssp::cli
