#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace pssp::pairing::commands {

// A QR code with its quiet zone.
class QrCode {
 public:
  // Throws a Failure if the text does not fit.
  explicit QrCode(std::string_view text);

  // Two rows a line, black on white whatever the terminal's own colours are.
  std::string to_terminal() const;
  std::string to_png() const;

 private:
  bool is_dark(size_t x, size_t y) const { return y < width_ && dark_[y * width_ + x]; }

  size_t width_ = 0;
  std::vector<bool> dark_;
};

}  // namespace pssp::pairing::commands
