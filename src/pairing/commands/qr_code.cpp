#include "pairing/commands/qr_code.h"

#include <png.h>
#include <qrencode.h>

#include <array>
#include <memory>

#include "common/base/bytes.h"
#include "common/base/failure.h"

namespace pssp::pairing::commands {
namespace {

constexpr size_t kQuietModules = 4;
constexpr size_t kPixelsPerModule = 8;
constexpr std::string_view kBlackOnWhite = "\x1b[30;107m";
constexpr std::string_view kPlainColours = "\x1b[0m";

// `cells` has a bit for each dark sixth of a character, in reading order.
std::string sextant(unsigned cells) {
  // The run of sextants from U+1FB00 leaves out the four shapes that Unicode already had.
  constexpr unsigned kLeftHalf = 0b010101, kRightHalf = 0b101010, kFull = 0b111111;
  if (cells == 0) return " ";
  if (cells == kLeftHalf) return "▌";
  if (cells == kRightHalf) return "▐";
  if (cells == kFull) return "█";
  const unsigned index = cells - 1 - (cells > kLeftHalf ? 1 : 0) - (cells > kRightHalf ? 1 : 0);
  std::string character = "\U0001FB00";
  character.back() = static_cast<char>(static_cast<unsigned char>(character.back()) + index);
  return character;
}

}  // namespace

QrCode::QrCode(std::string_view text) {
  // A screen does not smudge, and the lowest level of correction keeps the code within 80 columns.
  const std::unique_ptr<QRcode, decltype(&QRcode_free)> code(
      QRcode_encodeData(static_cast<int>(text.size()), as_unsigned(text.data()), 0, QR_ECLEVEL_L),
      QRcode_free);
  if (!code) throw_system_failure("cannot make a QR code");
  const auto modules = static_cast<size_t>(code->width);
  width_ = modules + 2 * kQuietModules;
  dark_.resize(width_ * width_);
  for (size_t y = 0; y < modules; ++y) {
    for (size_t x = 0; x < modules; ++x) {
      dark_[(y + kQuietModules) * width_ + x + kQuietModules] = (code->data[y * modules + x] & 1) != 0;
    }
  }
}

std::string QrCode::to_half_blocks() const {
  constexpr std::array<std::string_view, 4> kBlocks = {" ", "▀", "▄", "█"};
  std::string out;
  for (size_t y = 0; y < width_; y += 2) {
    if (y > 0) out += '\n';
    out += kBlackOnWhite;
    for (size_t x = 0; x < width_; ++x) out += kBlocks[(is_dark(x, y) ? 1 : 0) + (is_dark(x, y + 1) ? 2 : 0)];
    out += kPlainColours;
  }
  return out;
}

std::string QrCode::to_sextants() const {
  std::string out;
  for (size_t y = 0; y < width_; y += 3) {
    if (y > 0) out += '\n';
    out += kBlackOnWhite;
    for (size_t x = 0; x < width_; x += 2) {
      unsigned cells = 0;
      for (unsigned bit = 0; bit < 6; ++bit) cells |= is_dark(x + bit % 2, y + bit / 2) ? 1U << bit : 0;
      out += sextant(cells);
    }
    out += kPlainColours;
  }
  return out;
}

std::string QrCode::to_png() const {
  const auto side = static_cast<png_uint_32>(width_ * kPixelsPerModule);
  std::vector<uint8_t> pixels(size_t{side} * side);
  for (size_t i = 0; i < pixels.size(); ++i) {
    pixels[i] = is_dark(i % side / kPixelsPerModule, i / side / kPixelsPerModule) ? 0 : 255;
  }
  png_image image{.version = PNG_IMAGE_VERSION, .width = side, .height = side, .format = PNG_FORMAT_GRAY};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string png(size, '\0');
  PSSP_CHECK(png_image_write_to_memory(&image, png.data(), &size, 0, pixels.data(), 0, nullptr) != 0);
  png.resize(size);
  return png;
}

}  // namespace pssp::pairing::commands
