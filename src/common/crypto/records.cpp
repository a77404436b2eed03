#include "common/crypto/records.h"

#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/evp.h>

#include <algorithm>
#include <utility>

#include "common/base/failure.h"

namespace pssp::crypto {
namespace {

constexpr size_t kRecordOverheadBytes = kRecordLengthBytes + kRecordTagBytes;

const EVP_CIPHER* aes_256_gcm() {
  static const EVP_CIPHER* const cipher = EVP_CIPHER_fetch(nullptr, "AES-256-GCM", nullptr);
  return cipher;
}

std::array<OSSL_PARAM, 2> tag_parameters(const char* tag) {
  return {{{OSSL_CIPHER_PARAM_AEAD_TAG, OSSL_PARAM_OCTET_STRING, const_cast<char*>(tag), kRecordTagBytes,
            OSSL_PARAM_UNMODIFIED},
           {}}};
}

// Version 1.3 of its library writes to a global in every call, for which many cores with short records would
// contend.
bool suits_wide_gcm(size_t plaintext_bytes) {
  return plaintext_bytes >= 2 * kKiB && wide_gcm::is_available();
}

// The size of the whole record that starts at `length`, or 0 if no record can have that length.
size_t record_bytes(const char* length) {
  const size_t sealed = load_be<uint32_t>(length);
  const bool valid = sealed > kRecordTagBytes && sealed <= kMaxRecordPlaintextBytes + kRecordTagBytes;
  return valid ? kRecordLengthBytes + sealed : 0;
}

}  // namespace

RecordCipher& RecordCipher::operator=(RecordCipher&& other) noexcept {
  if (this == &other) return *this;
  context_ = std::move(other.context_);
  key_ = other.key_;
  counter_ = other.counter_;
  role_ = std::exchange(other.role_, Role::none);
  records_until_keeping_ = other.records_until_keeping_;
  wipe(other.key_);
  return *this;
}

void RecordCipher::shrink() {
  context_.reset();
  records_until_keeping_ = kRecordsBeforeKeeping;
}

RecordCipher::Nonce RecordCipher::take_nonce() {
  PSSP_CHECK(role_ != Role::none);
  if (counter_ % kRecordsPerKey == 0 && counter_ != 0) [[unlikely]] {
    key_ = hmac_sha256(as_view(key_), "pssp/1 rekey\x01");
    context_.reset();
  }
  Nonce nonce{};
  store_be(nonce.data() + 4, counter_++);
  return nonce;
}

EVP_CIPHER_CTX* RecordCipher::begin_record(const Nonce& nonce, const char* length,
                                           const OSSL_PARAM* parameters) {
  const bool keyed = context_ != nullptr;
  if (!keyed) context_.reset(EVP_CIPHER_CTX_new());
  PSSP_CHECK(EVP_CipherInit_ex2(context_.get(), keyed ? nullptr : aes_256_gcm(),
                                keyed ? nullptr : key_.data(), as_unsigned(nonce.data()), role_ == Role::seal,
                                parameters) == 1);
  int size = 0;
  PSSP_CHECK(EVP_CipherUpdate(context_.get(), nullptr, &size, as_unsigned(length), kRecordLengthBytes) == 1);
  return context_.get();
}

void RecordCipher::end_record() {
  if (records_until_keeping_ == 0) return;
  --records_until_keeping_;
  context_.reset();
}

void RecordCipher::seal(std::string_view plaintext, char* record) {
  char* ciphertext = store_be(record, static_cast<uint32_t>(plaintext.size() + kRecordTagBytes));
  char* tag = ciphertext + plaintext.size();
  const Nonce nonce = take_nonce();
  if (suits_wide_gcm(plaintext.size())) {
    std::ranges::copy(wide_gcm::seal(key_, nonce, {record, kRecordLengthBytes}, plaintext, ciphertext), tag);
    return;
  }
  EVP_CIPHER_CTX* context = begin_record(nonce, record, nullptr);
  int size = 0;
  PSSP_CHECK(EVP_EncryptUpdate(context, as_unsigned(ciphertext), &size, as_unsigned(plaintext.data()),
                               static_cast<int>(plaintext.size())) == 1);
  PSSP_CHECK(EVP_EncryptFinal_ex(context, as_unsigned(tag), &size) == 1);
  PSSP_CHECK(EVP_CIPHER_CTX_get_params(context, tag_parameters(tag).data()) == 1);
  end_record();
}

bool RecordCipher::open(std::string_view record, char* plaintext) {
  const char* ciphertext = record.data() + kRecordLengthBytes;
  const size_t bytes = record.size() - kRecordOverheadBytes;
  const Nonce nonce = take_nonce();
  if (suits_wide_gcm(bytes)) {
    return wide_gcm::open(key_, nonce, {record.data(), kRecordLengthBytes}, {ciphertext, bytes},
                          {ciphertext + bytes, kRecordTagBytes}, plaintext);
  }
  EVP_CIPHER_CTX* context = begin_record(nonce, record.data(), tag_parameters(ciphertext + bytes).data());
  int size = 0;
  PSSP_CHECK(EVP_DecryptUpdate(context, as_unsigned(plaintext), &size, as_unsigned(ciphertext),
                               static_cast<int>(bytes)) == 1);
  const bool is_authentic = EVP_DecryptFinal_ex(context, as_unsigned(plaintext + bytes), &size) == 1;
  if (!is_authentic) ERR_clear_error();
  end_record();
  return is_authentic;
}

bool RecordStream::open(std::string_view from_socket, ByteBuffer& plaintext) {
  failed_ = failed_ || !open_records(from_socket, plaintext);
  return !failed_;
}

// Whole records are decrypted from where they arrived; only one that is cut off is copied.
bool RecordStream::open_records(std::string_view input, ByteBuffer& plaintext) {
  if (!partial_.empty()) {
    fill_partial(input, kRecordLengthBytes);
    if (partial_.size() < kRecordLengthBytes) return true;
    const size_t bytes = record_bytes(partial_.data());
    if (bytes == 0) return false;
    fill_partial(input, bytes);
    if (partial_.size() < bytes) return true;
    if (!open_record(partial_.view(), plaintext)) return false;
    partial_.clear();
  }
  while (input.size() >= kRecordLengthBytes) {
    const size_t bytes = record_bytes(input.data());
    if (bytes == 0) return false;
    if (input.size() < bytes) break;
    if (!open_record(input.substr(0, bytes), plaintext)) return false;
    input.remove_prefix(bytes);
  }
  partial_.append(input);
  return true;
}

bool RecordStream::open_record(std::string_view record, ByteBuffer& plaintext) {
  const size_t authenticated = plaintext.size();
  if (opener_.open(record, plaintext.extend(record.size() - kRecordOverheadBytes))) return true;
  plaintext.truncate(authenticated);
  return false;
}

void RecordStream::fill_partial(std::string_view& input, size_t up_to_bytes) {
  if (partial_.size() >= up_to_bytes) return;
  const std::string_view taken = input.substr(0, up_to_bytes - partial_.size());
  if (const size_t needed = partial_.size() + taken.size(); needed > partial_.capacity()) {
    // The room doubles, but never beyond the record. A length alone reserves nothing: anyone can send one.
    ByteBuffer grown;
    grown.reserve(std::min(2 * needed, up_to_bytes));
    grown.append(partial_.view());
    partial_ = std::move(grown);
  }
  partial_.append(taken);
  input.remove_prefix(taken.size());
}

void RecordStream::seal(std::string_view plaintext, ByteBuffer& to_socket) {
  const size_t records = (plaintext.size() + kMaxRecordPlaintextBytes - 1) / kMaxRecordPlaintextBytes;
  char* record = to_socket.extend(plaintext.size() + records * kRecordOverheadBytes);
  while (!plaintext.empty()) {
    const std::string_view piece = plaintext.substr(0, kMaxRecordPlaintextBytes);
    sealer_.seal(piece, record);
    record += piece.size() + kRecordOverheadBytes;
    plaintext.remove_prefix(piece.size());
  }
}

void RecordStream::shrink() {
  sealer_.shrink();
  opener_.shrink();
  if (has_spare_room()) partial_ = ByteBuffer(partial_.view());
}

}  // namespace pssp::crypto
