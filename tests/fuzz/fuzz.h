#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <source_location>
#include <string_view>

// What every target shares. A target includes this once and defines run().
namespace pssp::fuzz {

void run(std::string_view input);

// A property that must hold for any input. libFuzzer saves the one that breaks it.
inline void require(bool holds, std::source_location where = std::source_location::current()) {
  if (holds) return;
  std::fprintf(stderr, "%s:%u: property violated\n", where.file_name(), where.line());
  std::abort();
}

// Takes one byte of the input to steer the target with, or 0 if there is none.
inline uint8_t take_byte(std::string_view& input) {
  if (input.empty()) return 0;
  const auto byte = static_cast<uint8_t>(input.front());
  input.remove_prefix(1);
  return byte;
}

// Takes up to `bytes`, as one read from a socket would.
inline std::string_view take_chunk(std::string_view& input, size_t bytes) {
  const std::string_view chunk = input.substr(0, bytes);
  input.remove_prefix(chunk.size());
  return chunk;
}

}  // namespace pssp::fuzz

// NOLINTNEXTLINE(misc-definitions-in-headers)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  pssp::fuzz::run({reinterpret_cast<const char*>(data), size});
  return 0;
}
