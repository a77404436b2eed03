#include "pairing/protocol/secret_text.h"

#include "common/crypto/primitives.h"

namespace pssp::pairing {

SecretText SecretText::take(std::string&& bytes) {
  SecretText secret(bytes);
  bytes.resize(bytes.capacity());
  crypto::wipe(bytes.data(), bytes.size());
  return secret;
}

SecretText::~SecretText() {
  crypto::wipe(bytes_.data(), bytes_.size());
}

void SecretText::make_room(size_t more) {
  if (!bytes_.empty() && bytes_.capacity() - bytes_.size() >= more) return;
  SecretText larger;
  larger.bytes_.reserve(2 * (bytes_.size() + more) + std::string().capacity() + 1);
  larger.bytes_ += bytes_;
  bytes_.swap(larger.bytes_);
}

SecretText& SecretText::append(std::string_view bytes) {
  make_room(bytes.size());
  bytes_ += bytes;
  return *this;
}

SecretText& SecretText::append_zeros(size_t count) {
  make_room(count);
  bytes_.append(count, '\0');
  return *this;
}

SecretText& SecretText::append_hex(std::string_view bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  for (const uint8_t byte : bytes)
    append(kDigits.substr(byte >> 4, 1)).append(kDigits.substr(byte & 0x0f, 1));
  return *this;
}

SecretText& SecretText::append_json_string(std::string_view text) {
  append("\"");
  for (const char& character : text) {
    if (const char letter = json_escape_letter(character)) {
      append("\\").append({&letter, 1});
    } else if (static_cast<unsigned char>(character) < 0x20) {
      append("\\u00").append_hex({&character, 1});
    } else {
      append({&character, 1});
    }
  }
  return append("\"");
}

char json_escape_letter(char character) {
  const size_t index = std::string_view("\"\\\n\r\t\b\f").find(character);
  return index == std::string_view::npos ? '\0' : "\"\\nrtbf"[index];
}

}  // namespace pssp::pairing
