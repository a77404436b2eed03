#include "push_gateway/keyring.h"

#include <openssl/evp.h>

#include <algorithm>

#include "common/base/encoding.h"
#include "common/base/failure.h"
#include "common/base/text.h"
#include "common/crypto/identifiers.h"
#include "common/crypto/keys.h"

namespace pssp::push_gateway {
namespace {

constexpr size_t kNonceBytes = 12;
constexpr size_t kTagBytes = 16;
constexpr std::string_view kKeyIdRule = "1 to 32 of A-Z a-z 0-9 _ -";

bool is_key_id(std::string_view id) {
  return crypto::is_url_safe(id, 1, 32);
}

enum class Direction { open = 0, seal = 1 };

// Transforms `text` in place, and writes or checks `tag`.
bool apply_gcm(Direction direction, const crypto::Key& key, std::string_view nonce,
               std::string_view associated, std::string& text, std::string& tag) {
  const crypto::Owned<EVP_CIPHER_CTX> owned(EVP_CIPHER_CTX_new());
  EVP_CIPHER_CTX* context = owned.get();
  unsigned char* bytes = as_unsigned(text.data());
  const bool is_sealing = direction == Direction::seal;
  int size = 0;
  return EVP_CipherInit_ex(context, EVP_aes_256_gcm(), nullptr, key.data(), as_unsigned(nonce.data()),
                           static_cast<int>(direction)) == 1 &&
         EVP_CipherUpdate(context, nullptr, &size, as_unsigned(associated.data()),
                          static_cast<int>(associated.size())) == 1 &&
         EVP_CipherUpdate(context, bytes, &size, bytes, static_cast<int>(text.size())) == 1 &&
         (is_sealing || EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_GCM_SET_TAG, kTagBytes, tag.data()) == 1) &&
         EVP_CipherFinal_ex(context, bytes + size, &size) == 1 &&
         (!is_sealing || EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_GCM_GET_TAG, kTagBytes, tag.data()) == 1);
}

std::string_view key_id_of(std::string_view envelope) {
  const size_t dot = envelope.find('.');
  return dot == std::string_view::npos ? "" : envelope.substr(0, dot);
}

}  // namespace

Keyring Keyring::parse(std::string_view text, std::string_view source) {
  Keyring keyring;
  for (size_t number = 1; !text.empty(); ++number) {
    const size_t end = std::min(text.find('\n'), text.size() - 1) + 1;
    const std::string_view line = trim(text.substr(0, end));
    text.remove_prefix(end);
    if (line.empty() || line.starts_with('#')) continue;
    const size_t colon = line.find(':');
    const std::string_view id = trim(line.substr(0, colon));
    const auto key =
        colon == std::string_view::npos ? std::nullopt : crypto::key_from_text(line.substr(colon + 1));
    if (!key || !is_key_id(id)) {
      throw Failure(
          concat(source, ':', number, ": expected ID:KEY, as `pssp-push-gateway keygen ID` prints it"));
    }
    Entry entry{std::string(id), *key};
    if (keyring.repeats(entry)) throw Failure(concat(source, ':', number, ": repeats an earlier ID or key"));
    keyring.entries_.push_back(std::move(entry));
  }
  if (keyring.entries_.empty()) {
    throw Failure(concat(source, ": holds no key; add the line that `pssp-push-gateway keygen ID` prints"));
  }
  return keyring;
}

std::string Keyring::generate_line(std::string_view id) {
  if (!is_key_id(id)) throw Failure(concat("a key ID is ", kKeyIdRule));
  return concat(id, ':', crypto::key_to_text(crypto::random_key()), '\n');
}

std::string Keyring::seal(std::string_view purpose, std::string_view plaintext) const {
  const Entry& entry = entries_.front();
  const std::string nonce = crypto::random_bytes(kNonceBytes);
  std::string text(plaintext);
  std::string tag(kTagBytes, '\0');
  if (!apply_gcm(Direction::seal, entry.key, nonce, concat(purpose, ':', entry.id), text, tag)) {
    throw Failure("OpenSSL cannot seal: " + crypto::take_openssl_error());
  }
  return concat(entry.id, '.', to_base64url(concat(nonce, text, tag)));
}

std::optional<std::string> Keyring::open(std::string_view purpose, std::string_view envelope) const {
  const Entry* entry = find(key_id_of(envelope));
  if (entry == nullptr) return std::nullopt;
  const std::string sealed = from_base64url(envelope.substr(entry->id.size() + 1)).value_or("");
  if (sealed.size() < kNonceBytes + kTagBytes) return std::nullopt;
  std::string text = sealed.substr(kNonceBytes, sealed.size() - kNonceBytes - kTagBytes);
  std::string tag = sealed.substr(sealed.size() - kTagBytes);
  if (!apply_gcm(Direction::open, entry->key, sealed.substr(0, kNonceBytes), concat(purpose, ':', entry->id),
                 text, tag)) {
    return std::nullopt;
  }
  return text;
}

bool Keyring::lacks_key_of(std::string_view envelope) const {
  const std::string_view id = key_id_of(envelope);
  return is_key_id(id) && find(id) == nullptr;
}

bool Keyring::overlaps(const Keyring& other) const {
  return std::any_of(entries_.begin(), entries_.end(),
                     [&](const Entry& entry) { return other.repeats(entry); });
}

const Keyring::Entry* Keyring::find(std::string_view id) const {
  const auto found =
      std::find_if(entries_.begin(), entries_.end(), [&](const Entry& entry) { return entry.id == id; });
  return found == entries_.end() ? nullptr : &*found;
}

bool Keyring::repeats(const Entry& entry) const {
  return std::any_of(entries_.begin(), entries_.end(),
                     [&](const Entry& known) { return known.id == entry.id || known.key == entry.key; });
}

}  // namespace pssp::push_gateway
