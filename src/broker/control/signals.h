#pragma once

#include <optional>

#include "common/base/file.h"

namespace pssp::control {

// Turns SIGTERM, SIGINT and SIGHUP into input, and ignores the signals that a failed write raises. It is made
// before any other thread, since threads inherit the mask.
class Signals {
 public:
  Signals();

  // Readable while a signal is pending.
  int fd() const { return fd_.get(); }
  std::optional<int> take() const;

 private:
  UniqueFd fd_;
};

}  // namespace pssp::control
