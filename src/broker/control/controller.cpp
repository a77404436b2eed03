#include "broker/control/controller.h"

#include <csignal>

#include "broker/control/service_manager.h"

namespace pssp::control {
namespace {

// Enough for the last ERROR frames to leave and be read.
constexpr std::chrono::milliseconds kFarewell{200};

}  // namespace

Controller::Controller(std::string config_path, Settings settings, io::Backend backend, const Links& links,
                       const Signals& signals)
    : signals_(signals),
      loop_(io::EventLoop::create({.backend = backend}, links.doorbell)),
      context_(*loop_, std::move(settings), links.cores, links.storage, links.hashes),
      data_(context_),
      management_(context_),
      metrics_(context_),
      reloader_(std::move(config_path), links.doorbell),
      signal_watch_(*loop_, signals.fd(), [this] { take_signals(); }),
      farewell_(context_.timers) {}

void Controller::run() {
  notify_service_manager("READY=1");
  do {
    turn();
  } while (!context_.stop_error || !advance_stop());
}

// Answers come before the parts that wait for them, and pipes are flushed last.
void Controller::turn() {
  loop_->poll(next_deadline());
  const Instant now = loop_->now();
  context_.sessions.poll(now);
  if (const std::optional<std::string> cause = context_.storage.poll(now)) {
    log::error("stopping, because storage has failed", {{"cause", *cause}});
    storage_works_ = false;
    begin_stop(storage_failed_error());
  }
  context_.hashes.poll();
  if (std::optional<Reloaded> reloaded = reloader_.poll(context_.settings)) apply(std::move(*reloaded));
  context_.timers.run_due(now);
  management_.poll();
  metrics_.poll();
  data_.poll();
  context_.memory.settle();
  context_.sessions.flush();
  context_.storage.flush();
}

Instant Controller::next_deadline() const {
  return data_.has_work() ? loop_->now() : context_.timers.next_deadline();
}

void Controller::take_signals() {
  while (const std::optional<int> number = signals_.take()) {
    if (context_.stop_error) continue;
    if (*number == SIGHUP) {
      reloader_.request();
      continue;
    }
    log::info("stopping", {{"signal", *number == SIGINT ? "SIGINT" : "SIGTERM"}});
    begin_stop(wire::make_error(wire::code::kShuttingDown, "the broker is stopping"));
  }
}

void Controller::apply(Reloaded reloaded) {
  if (context_.stop_error) return;
  ++context_.figures.reloads;
  context_.figures.last_reload_failed = !reloaded.settings;
  if (!reloaded.settings)
    return log::error("reload failed, so nothing has changed", {{"cause", reloaded.failure}});

  context_.settings = std::move(*reloaded.settings);
  const config::Config& config = context_.config();
  context_.storage.tell(messages::Reconfigure{context_.settings.config});
  context_.sessions.budget().set_limit(config.limits.memory_budget_bytes);
  management_.on_reloaded();
  // Whoever sent the signal is owed an answer, whatever the level.
  log::configure(std::min(config.log_level, log::Level::info), config.log_format);
  for (const std::string& warning : reloaded.warnings) log::warning(warning);
  if (reloaded.need_restart.empty()) {
    log::info("configuration reloaded");
  } else {
    log::warning("configuration reloaded, except for settings that need a restart",
                 {{"settings", reloaded.need_restart}});
  }
  log::configure(config.log_level, config.log_format);
}

void Controller::begin_stop(wire::Error error) {
  notify_service_manager("STOPPING=1");
  context_.stop_error = error;
  data_.stop();
  management_.stop();
  context_.sessions.stop({std::move(error), storage_works_});
  farewell_.set(loop_->now() + kFarewell, [] {});
}

// The persistence thread stops last, so that it has answered every publish and seen every session end.
bool Controller::advance_stop() {
  if (!context_.sessions.has_stopped() || context_.storage.is_admitting()) return false;
  if (storage_works_) {
    if (!std::exchange(storage_told_to_stop_, true)) context_.storage.tell(messages::Stop{});
    if (context_.storage.has_unsent()) return false;
  }
  return !farewell_.is_set() || (data_.is_empty() && management_.is_empty());
}

}  // namespace pssp::control
