#include "broker/control/reloader.h"

#include <pthread.h>

#include "broker/config/load.h"

namespace pssp::control {

std::optional<Reloaded> Reloader::poll(const Settings& running) {
  if (finished_.exchange(false)) {
    reader_.join();
    if (requested_) control_.ring();
    return std::exchange(result_, {});
  }
  if (!requested_ || reader_.joinable()) return std::nullopt;
  requested_ = false;
  try {
    reader_ = std::jthread([this, config = running.config] { read(*config); });
  } catch (const std::system_error& error) {
    return Reloaded{.failure = std::string("cannot start a thread: ") + error.what()};
  }
  return std::nullopt;
}

void Reloader::read(const config::Config& running) {
  pthread_setname_np(pthread_self(), "pssp-reload");
  try {
    config::Loaded loaded = config::load(config_path_);
    result_.warnings = std::move(loaded.warnings);
    result_.need_restart = config::keep_restart_settings(running, loaded.config);
    result_.settings.emplace(std::move(loaded.config));
  } catch (const std::exception& error) {
    result_.failure = error.what();
  }
  finished_.store(true);
  control_.ring();
}

}  // namespace pssp::control
