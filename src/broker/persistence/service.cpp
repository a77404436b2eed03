#include "broker/persistence/service.h"

#include <algorithm>

#include "broker/persistence/engine.h"
#include "common/base/log.h"

namespace pssp::persistence {
namespace {

// A commit takes whatever has queued, up to here. More would not lower its cost for each message, and would
// only make acknowledgements wait.
constexpr size_t kMaxCommitBytes = 2 * kMiB;
constexpr size_t kMaxCommitPublishes = 16'384;
// Each management request costs a sync; a login does not.
constexpr int kMaxManagedPerTurn = 4;
constexpr int kMaxRequestsPerTurn = 256;
constexpr auto kStatsInterval = std::chrono::milliseconds(400);

uint64_t whole_microseconds(Duration duration) {
  return std::chrono::duration_cast<std::chrono::microseconds>(duration).count();
}

}  // namespace

Service::Service(std::shared_ptr<const config::Config> config, messages::StorageLinks& links)
    : links_(links),
      lock_(store::Lock::of_existing(config->storage.sqlite_path)),
      busy_poll_(config->runtime.busy_poll) {
  engine_ = std::make_unique<Engine>(std::move(config), links, Now::read());
  engine_->start_serving();
}

Service::~Service() = default;

bool Service::run() {
  try {
    for (;;) {
      // Stop follows the cores' last batches, so a whole turn after it has seen them all.
      const bool was_stopping = stopping_;
      turn();
      if (input_remains_ || stopping_ != was_stopping) continue;
      if (stopping_) break;
      wait_for_work();
    }
    engine_->stop(Now::read());
    return true;
  } catch (const Failure& failure) {
    log::error("storage failed, so nothing more is acknowledged", {{"cause", failure.what()}});
    report_failure(failure.what());
    return false;
  }
}

void Service::turn() {
  links_.doorbell.begin_turn();
  input_remains_ = false;
  Now now = Now::read();
  const Instant started = now.steady;

  // Publishes are taken first and stored last, so that every command that was sent before one is applied
  // before it.
  take_publishes();
  take_commands(now);
  // What acknowledgements made room for need not wait for the sync.
  dispatch(Now::read());

  const uint64_t commits_before = engine_->stats().commits;
  const Now before_commit = Now::read();
  engine_->commit(publishes_, before_commit);
  publishes_.clear();
  now = Now::read();
  if (messages::StorageStats& stats = engine_->stats(); stats.commits != commits_before) {
    stats.commit_microseconds.record(whole_microseconds(now.steady - before_commit.steady));
  }
  dispatch(now);

  take_requests(now);
  send_output();
  engine_->keep_up(now);
  send_output();
  busy_ += Clock::now() - started;
  if (now.steady >= next_stats_) send_stats(now);
}

void Service::wait_for_work() {
  const Instant deadline = std::min(engine_->next_deadline(), engine_->next_dispatch());
  if (busy_poll_.count() > 0) {
    const Instant poll_until = std::min(deadline, Clock::now() + busy_poll_);
    while (!links_.doorbell.has_rung() && Clock::now() < poll_until) {
    }
  }
  links_.doorbell.sleep_until(deadline);
}

// While one is, nothing new is stored, which bounds what waits for it. Once they have stopped, none
// reads.
bool Service::is_any_core_behind() const {
  return !stopping_ && std::any_of(links_.cores.begin(), links_.cores.end(), [](const auto& core) {
    return core->events.is_backed_up() || core->answers.is_backed_up();
  });
}

void Service::take_publishes() {
  engine_->outbox().flush();
  if (is_any_core_behind()) return;
  size_t bytes = 0;
  size_t count = 0;
  for (size_t idle_cores = 0; idle_cores < links_.cores.size();) {
    if (bytes >= kMaxCommitBytes || count >= kMaxCommitPublishes) {
      input_remains_ = true;
      return;
    }
    next_core_ = (next_core_ + 1) % links_.cores.size();
    std::optional<messages::PublishBatch> batch = links_.cores[next_core_]->publishes.receive();
    idle_cores = batch ? 0 : idle_cores + 1;
    if (!batch) continue;
    bytes += batch->contents.size();
    count += batch->publishes.size();
    publishes_.push_back(std::move(*batch));
  }
}

void Service::take_commands(Now now) {
  for (const auto& core : links_.cores) {
    // What arrives meanwhile rings the doorbell, and has the next turn.
    for (size_t waiting = core->commands.depth(); waiting > 0; --waiting) {
      const messages::CommandBatch batch = core->commands.receive().value();
      for (const messages::Command& command : batch) engine_->apply(command, now);
    }
  }
  engine_->finish_commands(now);
}

void Service::dispatch(Now now) {
  engine_->dispatch(now);
  send_output();
}

void Service::take_requests(Now now) {
  links_.replies.flush();
  int managed = 0;
  for (int taken = 0; taken < kMaxRequestsPerTurn && managed < kMaxManagedPerTurn; ++taken) {
    const std::optional<messages::ControlRequest> request = links_.requests.receive();
    if (!request) return;
    stopping_ |= std::holds_alternative<messages::Stop>(*request);
    managed += static_cast<int>(std::holds_alternative<messages::Manage>(*request));
    engine_->handle(*request, now);
  }
  input_remains_ = true;
}

void Service::send_output() {
  engine_->outbox().flush();
  for (messages::ControlReply& reply : engine_->replies()) links_.replies.send(std::move(reply));
  engine_->replies().clear();
}

void Service::send_stats(Now now) {
  next_stats_ = now.steady + kStatsInterval;
  links_.stats.flush();
  if (links_.stats.is_backed_up()) return;
  messages::StorageStats& stats = engine_->stats();
  stats.busy_microseconds = whole_microseconds(busy_);
  links_.stats.send(stats);
}

void Service::report_failure(const std::string& cause) {
  if (stopping_) return;
  links_.replies.send(messages::StorageFailed{cause});
  // The control thread may itself be on its way out, so this waits for it only so long.
  const Instant give_up = Clock::now() + std::chrono::seconds(5);
  while (links_.replies.is_backed_up() && Clock::now() < give_up) {
    links_.doorbell.sleep_until(give_up);
    links_.doorbell.begin_turn();
    links_.replies.flush();
  }
}

}  // namespace pssp::persistence
