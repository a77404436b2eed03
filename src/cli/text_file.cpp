#include "cli/text_file.h"

#include <iconv.h>

#include <algorithm>
#include <memory>

#include "common/base/failure.h"
#include "common/base/file.h"
#include "common/base/text.h"

namespace pssp::cli {

std::string read_text_file(const std::string& path, const std::string& encoding, size_t max_bytes) {
  constexpr size_t kMostBytesForOne = 4;
  constexpr std::string_view kByteOrderMark = "\ufeff";
  iconv_t opened = iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<intptr_t>(opened) == -1)
    throw Failure(concat("there is no encoding ", printable(encoding, 40), "; `iconv -l` lists them"));
  const std::unique_ptr<void, decltype(&iconv_close)> converter(opened, iconv_close);

  std::string bytes = read_file(path, max_bytes);
  std::string text(kMostBytesForOne * bytes.size(), '\0');
  char* in = bytes.data();
  char* out = text.data();
  size_t in_left = bytes.size();
  size_t out_left = text.size();
  iconv(converter.get(), &in, &in_left, &out, &out_left);
  text.resize(text.size() - out_left);

  const size_t end = std::min(text.find('\0'), text.size());
  if (in_left > 0 || end < text.size()) {
    const auto line = 1 + std::count(text.data(), text.data() + end, '\n');
    throw Failure(
        concat(printable(path), ", line ", line, ": this is not ", printable(encoding),
               " text; save it as \"CSV UTF-8\", or pass its --encoding, such as UTF-16 or windows-1252"));
  }
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  return text;
}

}  // namespace pssp::cli
