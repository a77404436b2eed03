#pragma once

#include <string>
#include <string_view>
#include <utility>

namespace pssp::pairing {

// Bytes that are wiped whenever they are given up: on destruction, on assignment, and when they grow.
class SecretText {
 public:
  SecretText() = default;
  explicit SecretText(std::string_view bytes) { append(bytes); }
  // Copies `bytes`, and wipes them.
  static SecretText take(std::string&& bytes);

  SecretText(const SecretText& other) { append(other.view()); }
  SecretText(SecretText&& other) noexcept { bytes_.swap(other.bytes_); }
  SecretText& operator=(SecretText other) noexcept {
    bytes_.swap(other.bytes_);
    return *this;
  }
  ~SecretText();

  std::string_view view() const { return bytes_; }
  char* data() { return bytes_.data(); }
  size_t size() const { return bytes_.size(); }

  SecretText& append(std::string_view bytes);
  SecretText& append_zeros(size_t count);
  SecretText& append_hex(std::string_view bytes);
  // In quotes. `text` must be valid UTF-8.
  SecretText& append_json_string(std::string_view text);

 private:
  void make_room(size_t more);

  // Empty or on the heap, never in the string's inline buffer, which a swap would copy.
  std::string bytes_;
};

// The letter after the backslash for the seven characters that JSON escapes that way, else 0.
char json_escape_letter(char character);

}  // namespace pssp::pairing
