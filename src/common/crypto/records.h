#pragma once

#include <algorithm>

#include "common/base/byte_buffer.h"
#include "common/crypto/openssl.h"
#include "common/crypto/primitives.h"
#include "common/crypto/wide_gcm.h"

namespace pssp::crypto {

inline constexpr size_t kRecordLengthBytes = 4;
inline constexpr size_t kRecordTagBytes = 16;
inline constexpr size_t kMaxRecordPlaintextBytes = 64 * kKiB;
inline constexpr uint64_t kRecordsPerKey = uint64_t{1} << 20;

// The key and the record counter of one direction. It cannot be copied, so no nonce is used twice.
class RecordCipher {
 public:
  enum class Role { none, open, seal };

  // `key` is the one that the record before `counter` had.
  RecordCipher(Role role, const Key& key, uint64_t counter) : key_(key), counter_(counter), role_(role) {}
  RecordCipher(RecordCipher&& other) noexcept { *this = std::move(other); }
  RecordCipher& operator=(RecordCipher&& other) noexcept;
  ~RecordCipher() { wipe(key_); }

  // Writes the length, the ciphertext and the tag.
  void seal(std::string_view plaintext, char* record);
  // `record` has its length and tag. On false, what was written must be thrown away.
  bool open(std::string_view record, char* plaintext);

  bool can_shrink() const { return context_ != nullptr; }
  void shrink();

 private:
  using Nonce = wide_gcm::Nonce;

  // A context takes over a kilobyte, and keying one costs several times a short record. So a login or a PING
  // leaves none behind, and a connection that has more to say keeps its own.
  static constexpr uint8_t kRecordsBeforeKeeping = 8;

  // Also moves to the next key when that is due.
  Nonce take_nonce();
  EVP_CIPHER_CTX* begin_record(const Nonce& nonce, const char* length, const OSSL_PARAM* parameters);
  void end_record();

  Owned<EVP_CIPHER_CTX> context_;
  Key key_{};
  uint64_t counter_ = 0;
  Role role_ = Role::none;  // Also once it is moved from, when its key is all zeros.
  uint8_t records_until_keeping_ = kRecordsBeforeKeeping;
};

// Both directions of an aes-only connection. See Transport for the contract.
class RecordStream {
 public:
  RecordStream(const Key& send_key, const Key& receive_key, uint64_t first_counter = 0)
      : sealer_(RecordCipher::Role::seal, send_key, first_counter),
        opener_(RecordCipher::Role::open, receive_key, first_counter) {}

  bool open(std::string_view from_socket, ByteBuffer& plaintext);
  void seal(std::string_view plaintext, ByteBuffer& to_socket);
  bool can_shrink() const { return sealer_.can_shrink() || opener_.can_shrink() || has_spare_room(); }
  void shrink();

 private:
  static constexpr size_t kNegligibleBytes = 64;  // No ByteBuffer holds less.

  bool open_records(std::string_view input, ByteBuffer& plaintext);
  bool open_record(std::string_view record, ByteBuffer& plaintext);
  bool has_spare_room() const {
    return partial_.capacity() > (partial_.empty() ? 0 : std::max(partial_.size(), kNegligibleBytes));
  }
  void fill_partial(std::string_view& input, size_t up_to_bytes);

  RecordCipher sealer_;
  RecordCipher opener_;
  ByteBuffer partial_;  // The start of a record whose end has not arrived.
  bool failed_ = false;
};

}  // namespace pssp::crypto
