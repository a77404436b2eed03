#include "common/console/table.h"

#include <algorithm>
#include <clocale>
#include <cwchar>
#include <numeric>

namespace pssp::console {
namespace {

constexpr size_t kColumnGap = 2;
// A narrower terminal gets lines that are too long for it, which is better than a word on each line.
constexpr size_t kLeastWrappedWidth = 16;

struct Glyph {
  size_t bytes = 1;
  size_t width = 1;
};

// The character that starts `text`. A Chinese one takes two columns, and a combining accent none.
Glyph first_glyph(std::string_view text) {
  static const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  if (static_cast<unsigned char>(text.front()) < 0x80) return {};
  const locale_t previous = uselocale(utf8);
  std::mbstate_t state{};
  wchar_t character = 0;
  const size_t bytes = std::mbrtowc(&character, text.data(), text.size(), &state);
  const int width = wcwidth(character);
  uselocale(previous);
  return bytes > text.size() ? Glyph{} : Glyph{bytes, width < 0 ? 1 : static_cast<size_t>(width)};
}

size_t width_of(std::string_view text) {
  size_t width = 0;
  while (!text.empty()) {
    const Glyph glyph = first_glyph(text);
    width += glyph.width;
    text.remove_prefix(glyph.bytes);
  }
  return width;
}

std::string padded(const std::string& cell, size_t width) {
  return cell + std::string(width + kColumnGap - width_of(cell), ' ');
}

// How many bytes of `text` fit in `width`, up to a space or a comma if there is one.
size_t bytes_that_fit(std::string_view text, size_t width) {
  size_t bytes = 0;
  for (size_t used = 0; bytes < text.size();) {
    const Glyph glyph = first_glyph(text.substr(bytes));
    used += glyph.width;
    if (used > width) break;
    bytes += glyph.bytes;
  }
  const size_t last_break = text.substr(0, bytes).find_last_of(" ,");
  return bytes == text.size() || last_break == std::string_view::npos ? bytes : last_break + 1;
}

void append_trimmed(std::vector<std::string>& lines, const std::string& line) {
  lines.push_back(line.substr(0, line.find_last_not_of(' ') + 1));
}

// `text` follows `label`, and goes on beneath itself.
void append_wrapped(std::vector<std::string>& lines, std::string label, std::string_view text,
                    size_t max_width) {
  const size_t indent = width_of(label);
  const size_t room = std::max(max_width - std::min(max_width, indent), kLeastWrappedWidth);
  do {
    const size_t bytes = bytes_that_fit(text, room);
    append_trimmed(lines, label.append(text.substr(0, bytes)));
    text.remove_prefix(bytes);
    label.assign(indent, ' ');
  } while (!text.empty());
}

std::vector<size_t> column_widths(const Table& rows) {
  std::vector<size_t> widths(rows.front().size());
  for (const auto& row : rows) {
    for (size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], width_of(row[column]));
  }
  return widths;
}

// The widest columns, until the others fit. The first stays, since it names the row.
std::vector<bool> columns_to_move(std::vector<size_t> widths, size_t max_width) {
  std::vector<bool> moved(widths.size());
  size_t total = std::accumulate(widths.begin(), widths.end(), kColumnGap * (widths.size() - 1));
  for (size_t left = widths.size(); left > 1 && total > max_width; --left) {
    const auto widest = std::max_element(widths.begin() + 1, widths.end());
    moved[widest - widths.begin()] = true;
    total -= *widest + kColumnGap;
    *widest = 0;
  }
  return moved;
}

}  // namespace

std::vector<std::string> format_table(const Table& rows, size_t max_width) {
  const std::vector<std::string>& headings = rows.front();
  const std::vector<size_t> widths = column_widths(rows);
  const std::vector<bool> moved = columns_to_move(widths, max_width);
  size_t label_width = 0;
  for (size_t column = 0; column < headings.size(); ++column) {
    if (moved[column]) label_width = std::max(label_width, width_of(headings[column]));
  }
  std::vector<std::string> lines;
  for (const auto& row : rows) {
    std::string line;
    for (size_t column = 0; column < row.size(); ++column) {
      if (!moved[column]) line += padded(row[column], widths[column]);
    }
    append_trimmed(lines, line);
    for (size_t column = 0; column < row.size() && &row != &headings; ++column) {
      if (moved[column] && row[column] != "-")
        append_wrapped(lines, "  " + padded(headings[column], label_width), row[column], max_width);
    }
  }
  return lines;
}

std::vector<std::string> format_fields(const Table& fields, size_t max_width) {
  const size_t label_width = column_widths(fields).front();
  std::vector<std::string> lines;
  for (const auto& field : fields)
    append_wrapped(lines, padded(field.front(), label_width), field.back(), max_width);
  return lines;
}

}  // namespace pssp::console
