#include "broker/control/controller.h"

#include <csignal>

#include "broker/control/metrics/metrics.h"
#include "broker/control/service_manager.h"

namespace pssp::control {
namespace {

// Enough for the last ERROR frames to leave and be read.
constexpr std::chrono::milliseconds kFarewell{200};
// Every thread reports once a second.
constexpr std::chrono::seconds kMaxSilence{10};
// Most of what this thread reads is a login, in a few hundred bytes.
constexpr size_t kReceiveBufferBytes = kKiB;

}  // namespace

Controller::Controller(std::string config_path, Settings settings, io::Backend backend, const Links& links,
                       const Signals& signals, const std::function<Instant()>& read_clock)
    : signals_(signals),
      hashes_(links.hashes),
      settings_(std::move(settings)),
      loop_(io::EventLoop::create({.backend = backend, .receive_buffer_bytes = kReceiveBufferBytes},
                                  links.doorbell)),
      deadlines_(read_clock ? read_clock : [this] { return loop_->now(); }),
      allowances_(settings_.config->rate_limits),
      cores_(links.cores, allowances_, endings_),
      storage_(links.storage, cores_),
      data_(peer_host_, {hashes_, storage_, cores_}, data_addresses_),
      management_(peer_host_, {settings_, deadlines_, hashes_, storage_, cores_, started_.steady}),
      metrics_(peer_host_, {[this] { return metrics_page(); }, [this] { return why_not_ready(); }}),
      reloader_(std::move(config_path), links.doorbell),
      signal_watch_(*loop_, signals.fd(), [this] { take_signals(); }),
      farewell_(deadlines_) {}

void Controller::run() {
  notify_service_manager("READY=1");
  while (turn()) {
  }
}

// Answers come before the timers and the parts that wait for them, and pipes are flushed last.
bool Controller::turn() {
  loop_->poll(plan_wake_up());
  const Instant now = loop_->now();
  cores_.poll(now);
  if (const std::optional<std::string> cause = storage_.poll(now)) {
    log::error("stopping, because storage has failed", {{"cause", *cause}});
    storage_works_ = false;
    begin_stop(storage_failed_error());
  }
  hashes_.poll();
  if (std::optional<Reloaded> reloaded = reloader_.poll(settings_)) apply(std::move(*reloaded));
  allowances_.poll(now);
  deadlines_.run_due();
  management_.poll();
  metrics_.poll();
  data_.poll();
  if (!stop_error_) storage_.save_sightings(now);
  cores_.flush();
  storage_.flush();
  return !stop_error_ || !advance_stop();
}

Instant Controller::plan_wake_up() {
  const Instant for_timers = deadlines_.plan_wake_up();
  return data_.has_work() || allowances_.has_work(loop_->now()) ? loop_->now() : for_timers;
}

void Controller::take_signals() {
  while (const std::optional<int> number = signals_.take()) {
    if (stop_error_) continue;
    if (*number == SIGHUP) {
      reloader_.request();
      continue;
    }
    log::info("stopping", {{"signal", *number == SIGINT ? "SIGINT" : "SIGTERM"}});
    begin_stop(wire::make_error(wire::code::kShuttingDown, "the broker is stopping"));
  }
}

void Controller::apply(Reloaded reloaded) {
  if (stop_error_) return;
  ++reloads_;
  last_reload_failed_ = !reloaded.settings;
  if (!reloaded.settings)
    return log::error("reload failed, so nothing has changed", {{"cause", reloaded.failure}});

  settings_ = std::move(*reloaded.settings);
  const config::Config& config = *settings_.config;
  storage_.tell(messages::Reconfigure{settings_.config});
  cores_.budget().set_limit(config.limits.memory_budget_bytes);
  allowances_.set_rules(config.rate_limits);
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

void Controller::begin_stop(const wire::Error& error) {
  notify_service_manager("STOPPING=1");
  stop_error_ = error;
  data_.stop(error);
  management_.stop(error);
  cores_.stop({error, storage_works_});
  farewell_.set(kFarewell, [] {});
}

// The persistence thread stops last, so that it has answered every publish and seen every session end.
bool Controller::advance_stop() {
  if (!cores_.has_stopped() || storage_.is_admitting()) return false;
  if (storage_works_) {
    if (!storage_told_to_stop_) {
      storage_.save_all_sightings();
      storage_.tell(messages::Stop{});
    }
    storage_told_to_stop_ = true;
    if (storage_.has_unsent()) return false;
  }
  return !farewell_.is_set() || (data_.pending() == 0 && management_.connections() == 0);
}

std::optional<std::string> Controller::why_not_ready() const {
  if (stop_error_) return stop_error_->message;
  const Instant oldest_allowed = loop_->now() - kMaxSilence;
  if (storage_.last_heard() < oldest_allowed) return "the persistence thread is stalled";
  for (const CoreClient::CoreState& core : cores_.states()) {
    if (core.last_heard < oldest_allowed) return "a network core is stalled";
  }
  return std::nullopt;
}

std::string Controller::metrics_page() const {
  const ControlFigures figures{.started_unix_ms = started_.unix_ms(),
                               .is_ready = !why_not_ready(),
                               .last_reload_failed = last_reload_failed_,
                               .pending_logins = data_.pending(),
                               .management_connections = management_.connections(),
                               .descriptor_limit = data_.descriptor_limit(),
                               .light_hashes_waiting = hashes_.waiting(HashPool::Weight::light),
                               .heavy_hashes_waiting = hashes_.waiting(HashPool::Weight::heavy),
                               .busy_time = loop_->busy_time(),
                               .accept_stalls = data_.stalls() + management_.stalls() + metrics_.stalls(),
                               .reloads = reloads_,
                               .management_requests = management_.outcomes()};
  return render_metrics(*settings_.config, figures, endings_, cores_, storage_);
}

}  // namespace pssp::control
