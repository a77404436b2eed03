#pragma once

#include <cerrno>
#include <stdexcept>
#include <string_view>

namespace pssp {

// Something a person can act on. what() is one line that names the cause, and holds no secret.
class Failure : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Throws a Failure that reads "<action>: <the system's text for error>".
[[noreturn]] void throw_system_failure(std::string_view action, int error = errno);

[[noreturn]] void abort_on_broken_invariant(const char* condition, const char* file, int line);

}  // namespace pssp

// For our own mistakes only, never for bad input. It stays in release builds.
#define PSSP_CHECK(condition)                        \
  (__builtin_expect(static_cast<bool>(condition), 1) \
       ? void()                                      \
       : ::pssp::abort_on_broken_invariant(#condition, __FILE__, __LINE__))
