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

  // Both drawings are black on white, whatever the terminal's own colours are. Half blocks put two rows on a
  // line, and every font has them. Sextants put three rows on a line, and need Unicode 13.
  std::string to_half_blocks() const;
  std::string to_sextants() const;
  size_t half_block_lines() const { return (width_ + 1) / 2; }

  std::string to_png() const;

 private:
  bool is_dark(size_t x, size_t y) const { return x < width_ && y < width_ && dark_[y * width_ + x]; }

  size_t width_ = 0;
  std::vector<bool> dark_;
};

}  // namespace pssp::pairing::commands
