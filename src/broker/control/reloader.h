#pragma once

#include <atomic>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "broker/control/settings.h"
#include "common/io/doorbell.h"

namespace pssp::control {

struct Reloaded {
  std::optional<Settings> settings;  // Absent if the file is bad.
  std::string failure;
  std::vector<std::string> warnings;
  std::vector<std::string> need_restart;  // Settings that changed in the file but keep their running value.
};

// Reads the configuration again on a thread of its own, since files and DNS can block. Control thread only.
class Reloader {
 public:
  Reloader(std::string config_path, io::Doorbell& control)
      : config_path_(std::move(config_path)), control_(control) {}

  // A request during a read causes one more, since the file may have changed after it was opened.
  void request() { requested_ = true; }

  // Each turn. Returns a finished read, or starts the one that is requested.
  std::optional<Reloaded> poll(const Settings& running);

 private:
  void read(const config::Config& running);

  const std::string config_path_;
  io::Doorbell& control_;
  bool requested_ = false;
  Reloaded result_;  // Belongs to the reading thread until that sets finished_.
  std::atomic<bool> finished_ = false;
  std::jthread reader_;
};

}  // namespace pssp::control
