#include "common/crypto/records.h"

#include <doctest/doctest.h>
#include <openssl/evp.h>

#include <numeric>

namespace pssp::crypto {
namespace {

// On both sides of the size at which wide_gcm takes over, and with every length of a last vector.
std::vector<size_t> record_sizes() {
  std::vector<size_t> sizes(900);
  std::iota(sizes.begin(), sizes.end(), 2 * kKiB - 2);
  sizes.insert(sizes.end(), {1, kMaxRecordPlaintextBytes, 17, kMaxRecordPlaintextBytes - 1});
  return sizes;
}

std::string sealed_by_openssl(const Key& key, uint64_t counter, std::string_view plaintext) {
  std::string record(kRecordLengthBytes + plaintext.size() + kRecordTagBytes, '\0');
  char* body = store_be(record.data(), static_cast<uint32_t>(plaintext.size() + kRecordTagBytes));
  std::array<char, 12> nonce{};
  store_be(nonce.data() + 4, counter);
  const Owned<EVP_CIPHER_CTX> context(EVP_CIPHER_CTX_new());
  int size = 0;
  EVP_EncryptInit(context.get(), EVP_aes_256_gcm(), key.data(), as_unsigned(nonce.data()));
  EVP_EncryptUpdate(context.get(), nullptr, &size, as_unsigned(record.data()), kRecordLengthBytes);
  EVP_EncryptUpdate(context.get(), as_unsigned(body), &size, as_unsigned(plaintext.data()),
                    static_cast<int>(plaintext.size()));
  EVP_EncryptFinal(context.get(), as_unsigned(body), &size);
  EVP_CIPHER_CTX_ctrl(context.get(), EVP_CTRL_AEAD_GET_TAG, kRecordTagBytes, body + plaintext.size());
  return record;
}

TEST_CASE("records of every size are OpenSSL's AES-256-GCM, before and after a rekey") {
  if (!wide_gcm::is_available()) MESSAGE("this CPU or build has no wide_gcm, so only OpenSSL is tested");
  const std::string text = random_bytes(kMaxRecordPlaintextBytes);
  // The first record under the new key is a long one, and then a short one.
  for (const uint64_t records_before_rekey : {450, 902}) {
    Key key = random_key();
    uint64_t counter = kRecordsPerKey - records_before_rekey;
    RecordStream stream(key, key, counter);
    for (const size_t size : record_sizes()) {
      CAPTURE(size);
      if (counter == kRecordsPerKey) key = hmac_sha256(as_view(key), "pssp/1 rekey\x01");
      const std::string_view plaintext(text.data(), size);
      const std::string expected = sealed_by_openssl(key, counter++, plaintext);
      ByteBuffer sealed;
      ByteBuffer opened;
      stream.seal(plaintext, sealed);
      REQUIRE((sealed.view() == expected));
      REQUIRE(stream.open(expected, opened));
      REQUIRE((opened.view() == plaintext));
    }
  }
}

TEST_CASE("a long record that is altered, or out of turn, yields nothing") {
  const Key key = random_key();
  const std::string plaintext(20'000, 'a');
  const std::string record = sealed_by_openssl(key, 0, plaintext);
  ByteBuffer opened;
  const size_t tag = record.size() - kRecordTagBytes;
  for (const size_t at : {kRecordLengthBytes, tag / 2, tag - 1, tag, record.size() - 1}) {
    std::string altered = record;
    altered[at] ^= 1;
    CHECK(!RecordStream(key, key).open(altered, opened));
  }
  CHECK(!RecordStream(key, key).open(sealed_by_openssl(key, 1, plaintext), opened));
  CHECK(opened.empty());
  CHECK(RecordStream(key, key).open(record, opened));
}

}  // namespace
}  // namespace pssp::crypto
