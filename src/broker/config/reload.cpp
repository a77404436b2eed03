#include <algorithm>

#include "broker/config/load.h"

namespace pssp::config {
namespace {

class RestartSettings {
 public:
  template <typename T>
  void keep(std::string_view name, const T& running, T& next) {
    if (running == next) return;
    next = running;
    note(name);
  }

  void note(std::string_view name) {
    if (std::find(names_.begin(), names_.end(), name) == names_.end()) names_.emplace_back(name);
  }

  std::vector<std::string> take_names() { return std::move(names_); }

 private:
  std::vector<std::string> names_;
};

// The running listeners stay, in their order, and take only their certificates from the new ones.
void keep_listeners(const std::vector<Listener>& running, std::vector<Listener>& next,
                    RestartSettings& settings) {
  if (running.size() != next.size()) settings.note("listeners");
  std::vector<Listener> kept = running;
  for (Listener& listener : kept) {
    const auto match = std::find_if(next.begin(), next.end(), [&](const Listener& candidate) {
      return candidate.bind == listener.bind && candidate.security == listener.security &&
             candidate.protocol == listener.protocol;
    });
    if (match == next.end()) {
      settings.note("listeners");
      continue;
    }
    settings.keep("listeners.advertised_address", listener.advertised_address, match->advertised_address);
    settings.keep("listeners.static_private_key", listener.static_private_key, match->static_private_key);
    settings.keep("listeners.next_static_private_key", listener.next_static_private_key,
                  match->next_static_private_key);
    listener = std::move(*match);
    next.erase(match);
  }
  next = std::move(kept);
}

void keep_management(const std::optional<Management>& running, std::optional<Management>& next,
                     RestartSettings& settings) {
  if (running.has_value() != next.has_value()) {
    settings.note("management.enabled");
    next = running;
    // The listener stays until a restart, but whoever turns it off means that no service may use it.
    if (next) next->allowed_services.clear();
  } else if (running) {
    settings.keep("management.bind", running->bind, next->bind);
    settings.keep("management.static_private_key", running->static_private_key, next->static_private_key);
    settings.keep("management.max_request_bytes", running->max_request_bytes, next->max_request_bytes);
    settings.keep("management.authentication_timeout_seconds", running->authentication_timeout,
                  next->authentication_timeout);
    settings.keep("management.request_timeout_seconds", running->request_timeout, next->request_timeout);
  }
}

void keep_runtime(const Runtime& running, Runtime& next, RestartSettings& settings) {
  settings.keep("runtime.cores", running.cores, next.cores);
  settings.keep("runtime.network_threads", running.network_threads, next.network_threads);
  settings.keep("runtime.hash_workers", running.hash_workers, next.hash_workers);
  settings.keep("runtime.persistence_core", running.persistence_core, next.persistence_core);
  settings.keep("runtime.control_core", running.control_core, next.control_core);
  settings.keep("runtime.busy_poll_microseconds", running.busy_poll, next.busy_poll);
  settings.keep("runtime.io", running.io, next.io);
}

}  // namespace

std::vector<std::string> keep_restart_settings(const Config& running, Config& next) {
  RestartSettings settings;
  keep_listeners(running.listeners, next.listeners, settings);
  settings.keep("storage.sqlite_path", running.storage.sqlite_path, next.storage.sqlite_path);
  settings.keep("storage.backup_directory", running.storage.backup_directory, next.storage.backup_directory);
  keep_runtime(running.runtime, next.runtime, settings);
  keep_management(running.management, next.management, settings);
  settings.keep("metrics.bind", running.metrics_bind, next.metrics_bind);
  settings.keep("push", running.push, next.push);
  return settings.take_names();
}

}  // namespace pssp::config
