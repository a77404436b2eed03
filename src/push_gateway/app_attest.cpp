#include "push_gateway/app_attest.h"

#include <openssl/pem.h>
#include <openssl/x509.h>

#include <algorithm>

#include "common/base/bytes.h"
#include "common/base/text.h"
#include "push_gateway/cbor_document.h"
#include "push_gateway/digest.h"
#include "push_gateway/handle.h"
#include "push_gateway/p256.h"

namespace pssp::push_gateway {
namespace {

using namespace std::string_view_literals;
using Certificate = Handle<X509, X509_free>;

constexpr const char* kNonceExtension = "1.2.840.113635.100.8.2";
// SEQUENCE { [1] { OCTET STRING of 32 bytes } }, which DER writes in one way only.
constexpr std::string_view kNoncePrefix = "\x30\x24\xa1\x22\x04\x20";
constexpr size_t kHashBytes = 32;
constexpr size_t kAaguidBytes = 16;

void require_proof(bool condition, const char* otherwise) {
  if (!condition) throw InvalidProof(otherwise);
}

Certificate parse_certificate(std::string_view der) {
  const unsigned char* cursor = as_unsigned(der.data());
  Certificate certificate(d2i_X509(nullptr, &cursor, static_cast<long>(der.size())));
  require_proof(certificate && cursor == as_unsigned(der.data()) + der.size(), "a certificate is malformed");
  return certificate;
}

void free_certificate_list(STACK_OF(X509) * list) {
  sk_X509_free(list);
}

// Returns the leaf.
Certificate verify_chain(const std::vector<CborItem>& chain, std::string_view root_der,
                         uint64_t unix_seconds) {
  require_proof(chain.size() == 2 && chain[0].bytes() && chain[1].bytes(),
                "x5c must hold a leaf and an intermediate certificate");
  Certificate leaf = parse_certificate(*chain[0].bytes());
  const Certificate intermediate = parse_certificate(*chain[1].bytes());
  const Certificate root = parse_certificate(root_der);

  const Handle<X509_STORE, X509_STORE_free> trusted(X509_STORE_new());
  const Handle<STACK_OF(X509), free_certificate_list> untrusted(sk_X509_new_null());
  const Handle<X509_STORE_CTX, X509_STORE_CTX_free> context(X509_STORE_CTX_new());
  if (!trusted || !untrusted || !context || X509_STORE_add_cert(trusted.get(), root.get()) != 1 ||
      sk_X509_push(untrusted.get(), intermediate.get()) <= 0 ||
      X509_STORE_CTX_init(context.get(), trusted.get(), leaf.get(), untrusted.get()) != 1) {
    throw Failure("OpenSSL cannot set up a certificate check");
  }
  X509_STORE_CTX_set_time(context.get(), 0, static_cast<time_t>(unix_seconds));
  if (X509_verify_cert(context.get()) != 1) {
    throw InvalidProof(concat("the certificate chain is invalid: ",
                              X509_verify_cert_error_string(X509_STORE_CTX_get_error(context.get()))));
  }
  return leaf;
}

std::string_view nonce_extension(const X509* leaf) {
  const Handle<ASN1_OBJECT, ASN1_OBJECT_free> identifier(OBJ_txt2obj(kNonceExtension, 1));
  const int index = X509_get_ext_by_OBJ(leaf, identifier.get(), -1);
  require_proof(index >= 0, "the leaf certificate has no nonce");
  const ASN1_OCTET_STRING* value = X509_EXTENSION_get_data(X509_get_ext(leaf, index));
  return {reinterpret_cast<const char*>(ASN1_STRING_get0_data(value)),
          static_cast<size_t>(ASN1_STRING_length(value))};
}

std::string proof_nonce(std::string_view authenticator_data, std::string_view client_data) {
  return digest(concat(authenticator_data, digest(client_data)));
}

// Returns the counter. The flags are skipped: real devices set them at odds with what follows.
uint32_t read_authenticator_header(ByteReader& reader, const AttestPolicy& policy) {
  const std::string_view app_id_hash = reader.take(kHashBytes);
  reader.take(1);
  const auto counter = reader.read<uint32_t>();
  require_proof(reader.ok(), "the authenticator data is too short");
  require_proof(app_id_hash == digest(policy.app_id), "the proof is for another App ID");
  return counter;
}

void check_cose_key(CborItem key, std::string_view point) {
  constexpr int64_t kType = 1, kAlgorithm = 3, kCurve = -1, kX = -2, kY = -3;
  constexpr int64_t kEc2 = 2, kEs256 = -7, kP256 = 1;
  require_proof(key[kType].integer() == kEc2 && key[kAlgorithm].integer() == kEs256 &&
                    key[kCurve].integer() == kP256 && key[kX].bytes() == point.substr(1, kHashBytes) &&
                    key[kY].bytes() == point.substr(1 + kHashBytes),
                "the COSE key is not the certificate's");
}

template <typename Value>
bool is_allowed(const std::vector<Value>& allowed, const auto& value) {
  return allowed.empty() || std::find(allowed.begin(), allowed.end(), value) != allowed.end();
}

// Devices send four little-endian bytes. Apple's text promises only a 32-bit number.
std::optional<int64_t> read_validation_category(CborItem category) {
  const auto bytes = category.bytes();
  if (!bytes) return category.integer();
  if (bytes->size() != sizeof(uint32_t)) return std::nullopt;
  return __builtin_bswap32(load_be<uint32_t>(bytes->data()));
}

// Each extension has two names: the one that devices send, and the one in Apple's text on assertions.
void check_extensions(std::string_view bytes, const AttestPolicy& policy) {
  if (bytes.empty()) return;
  const auto document = CborDocument::take(bytes);
  const CborItem extensions = document.root();
  require_proof(extensions.is_map() && bytes.empty(), "the extensions are malformed");
  for (const CborItem version : {extensions["apple_bundle_version_01"], extensions["bundleVersion"]}) {
    if (!version.exists()) continue;
    require_proof(version.text() && is_allowed(policy.bundle_versions, *version.text()),
                  "the bundle version is not allowed");
  }
  for (const CborItem category :
       {extensions["apple_validation_category_01"], extensions["validationCategory"]}) {
    if (!category.exists()) continue;
    const std::optional<int64_t> value = read_validation_category(category);
    require_proof(value && is_allowed(policy.validation_categories, *value),
                  "the validation category is not allowed");
  }
}

}  // namespace

std::optional<std::string> certificate_der(std::string_view pem) {
  const Handle<BIO, BIO_free> input(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())));
  const Certificate certificate(PEM_read_bio_X509(input.get(), nullptr, nullptr, nullptr));
  if (!certificate) return std::nullopt;
  std::string der(i2d_X509(certificate.get(), nullptr), '\0');
  unsigned char* cursor = as_unsigned(der.data());
  i2d_X509(certificate.get(), &cursor);
  return der;
}

std::string verify_attestation(const AttestPolicy& policy, std::string_view attestation,
                               std::string_view key_id, std::string_view client_data, uint64_t unix_seconds) {
  const auto document = CborDocument::take(attestation);
  const CborItem object = document.root();
  const auto authenticator_data = object["authData"].bytes();
  require_proof(attestation.empty() && object["fmt"].text() == "apple-appattest" && authenticator_data &&
                    object["attStmt"]["receipt"].bytes(),
                "the attestation is not an apple-appattest object");

  const Certificate leaf = verify_chain(object["attStmt"]["x5c"].elements(), policy.root_der, unix_seconds);
  require_proof(
      nonce_extension(leaf.get()) == concat(kNoncePrefix, proof_nonce(*authenticator_data, client_data)),
      "the attestation was made over other client data");
  const auto point = p256_point(X509_get0_pubkey(leaf.get()));
  require_proof(point && digest(*point) == key_id, "the key ID is not that of the attested key");

  ByteReader reader(*authenticator_data);
  require_proof(read_authenticator_header(reader, policy) == 0, "the counter of an attestation must be 0");
  const bool is_production = policy.environment == AttestEnvironment::production;
  require_proof(
      reader.take(kAaguidBytes) == (is_production ? "appattest\0\0\0\0\0\0\0"sv : "appattestdevelop"sv),
      "the attestation is from the other App Attest environment");
  reader.take(2);  // The credential ID's length, which some systems are reported to get wrong.
  require_proof(reader.take(kHashBytes) == key_id, "the credential ID is not the key ID");
  std::string_view rest = reader.rest();
  check_cose_key(CborDocument::take(rest).root(), *point);
  check_extensions(rest, policy);
  return *point;
}

uint32_t verify_assertion(const AttestPolicy& policy, std::string_view assertion, std::string_view public_key,
                          std::string_view client_data, uint64_t previous_counter) {
  const auto document = CborDocument::take(assertion);
  const auto signature = document.root()["signature"].bytes();
  const auto authenticator_data = document.root()["authenticatorData"].bytes();
  require_proof(assertion.empty() && signature && authenticator_data, "the assertion is malformed");
  // The nonce is the message, so ECDSA hashes it once more.
  require_proof(verify_p256(public_key, proof_nonce(*authenticator_data, client_data), *signature),
                "the signature does not match the key and the client data");

  ByteReader reader(*authenticator_data);
  const uint32_t counter = read_authenticator_header(reader, policy);
  require_proof(counter > previous_counter, "the counter has not risen");
  check_extensions(reader.rest(), policy);
  return counter;
}

}  // namespace pssp::push_gateway
