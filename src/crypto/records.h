#pragma once

#include "base/byte_buffer.h"
#include "crypto/openssl.h"
#include "crypto/primitives.h"

namespace pssp::crypto {

inline constexpr size_t kRecordLengthBytes = 4;
inline constexpr size_t kRecordTagBytes = 16;
inline constexpr size_t kMaxRecordPlaintextBytes = 64 * kKiB;
inline constexpr uint64_t kRecordsPerKey = uint64_t{1} << 20;

// The key and the record counter of one direction. It cannot be copied, so no nonce is used twice.
class RecordCipher {
 public:
  enum class Role { open, seal };

  // `key` is the one that the record before `counter` had.
  RecordCipher(Role role, const Key& key, uint64_t counter) : key_(key), counter_(counter), role_(role) {}
  RecordCipher(const RecordCipher&) = delete;
  RecordCipher& operator=(const RecordCipher&) = delete;
  ~RecordCipher() { wipe(key_); }

  // Writes the length, the ciphertext and the tag.
  void seal(std::string_view plaintext, char* record);
  // `record` has its length and tag. On false, what was written must be thrown away.
  bool open(std::string_view record, char* plaintext);

  void shrink() { context_.reset(); }

 private:
  EVP_CIPHER_CTX* begin_record(const char* length, const OSSL_PARAM* parameters);

  Owned<EVP_CIPHER_CTX> context_;  // Keyed on first use: that costs several times a short record.
  Key key_;
  uint64_t counter_;
  Role role_;
};

// Both directions of an aes-only connection. See Transport for the contract.
class RecordStream {
 public:
  RecordStream(const Key& send_key, const Key& receive_key, uint64_t first_counter = 0)
      : sealer_(RecordCipher::Role::seal, send_key, first_counter),
        opener_(RecordCipher::Role::open, receive_key, first_counter) {}

  bool open(std::string_view from_socket, ByteBuffer& plaintext);
  void seal(std::string_view plaintext, ByteBuffer& to_socket);
  void shrink();

 private:
  bool open_records(std::string_view input, ByteBuffer& plaintext);
  bool open_record(std::string_view record, ByteBuffer& plaintext);
  void fill_partial(std::string_view& input, size_t up_to_bytes);

  RecordCipher sealer_;
  RecordCipher opener_;
  ByteBuffer partial_;  // The start of a record whose end has not arrived.
  bool failed_ = false;
};

}  // namespace pssp::crypto
