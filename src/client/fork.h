#pragma once

#include <cstdint>

namespace pssp::client {

// Remembers which process made it. A child of fork() inherits a client's memory but not its threads, and
// its connection's keys but not the right to use them.
class OwningProcess {
 public:
  OwningProcess();

  // Makes no system call.
  bool is_current() const;

 private:
  uint64_t forks_;
};

}  // namespace pssp::client
