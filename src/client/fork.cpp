#include "client/fork.h"

#include <pthread.h>

namespace pssp::client {
namespace {

// How many forks lie between the first process and this one. It changes only while there is one thread.
uint64_t fork_count = 0;

}  // namespace

OwningProcess::OwningProcess() : forks_(fork_count) {
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++fork_count; });
}

bool OwningProcess::is_current() const {
  return forks_ == fork_count;
}

}  // namespace pssp::client
