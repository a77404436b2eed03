#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "common/base/bytes.h"

namespace pssp::crypto {

// OpenSSL allocates what a ClientHello announces, up to 128 KiB, on its first four bytes, and has no setting
// for that. This follows a client's stream ahead of it, however records and reads cut the announcement.
class HelloLimit {
 public:
  static constexpr size_t kMaxBytes = 16 * kKiB;

  bool allows(std::string_view from_client) {
    return std::ranges::all_of(from_client, [this](uint8_t byte) {
      // In TLS 1.3 no other message of a client has this record type.
      const bool is_body = records_.take(byte);
      if (is_body && records_.type() == kHandshakeRecord) messages_.take(byte);
      return messages_.body_bytes_left() <= kMaxBytes;
    });
  }

 private:
  static constexpr uint8_t kHandshakeRecord = 22;

  // Units whose header starts with a type and ends with the length of the body.
  template <int kHeaderBytes, int kLengthBytes>
  class Framing {
   public:
    // The stream's next byte. True if it belongs to a body.
    bool take(uint8_t byte) {
      if (body_bytes_left_ > 0) {
        --body_bytes_left_;
        return true;
      }
      header_ = header_ << 8 | byte;
      header_bytes_ = (header_bytes_ + 1) % kHeaderBytes;
      if (header_bytes_ == 0) body_bytes_left_ = header_ % (1U << 8 * kLengthBytes);
      return false;
    }

    uint8_t type() const { return static_cast<uint8_t>(header_ >> 8 * (kHeaderBytes - 1)); }
    uint32_t body_bytes_left() const { return body_bytes_left_; }

   private:
    uint64_t header_ = 0;
    uint32_t body_bytes_left_ = 0;
    int header_bytes_ = 0;
  };

  Framing<5, 2> records_;
  Framing<4, 3> messages_;
};

}  // namespace pssp::crypto
