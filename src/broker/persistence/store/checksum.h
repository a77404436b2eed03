#pragma once

#include <optional>
#include <string_view>

#include "common/base/byte_buffer.h"

// Every blob in the database is `u8 version ‖ u64 checksum ‖ body`. The checksum is XXH3 of the body, seeded
// with the blob's key, so that a sound blob in the wrong place fails too.
namespace pssp::store {

inline constexpr uint8_t kBlobVersion = 1;
inline constexpr size_t kBlobHeaderBytes = 9;

uint64_t checksum(std::string_view bytes, uint64_t key);

// Empties `blob` and leaves room for the header.
void begin_blob(ByteBuffer& blob);
void finish_blob(ByteBuffer& blob, uint64_t key);

// The body, or null if the blob is damaged.
std::optional<std::string_view> open_blob(std::string_view blob, uint64_t key);

}  // namespace pssp::store
