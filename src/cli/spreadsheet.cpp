#include "cli/spreadsheet.h"

#include <csv.h>

#include <utility>

#include "common/base/failure.h"
#include "common/base/text.h"

namespace pssp::cli {
namespace {

// Collects what libcsv reports.
class SheetBuilder {
 public:
  SheetBuilder(char delimiter, size_t max_rows) : max_rows_(max_rows) {
    // Strictly, since a stray quote could otherwise swallow the rows that follow it.
    csv_init(&parser_, CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL);
    csv_set_delim(&parser_, static_cast<unsigned char>(delimiter));
  }
  SheetBuilder(const SheetBuilder&) = delete;
  SheetBuilder& operator=(const SheetBuilder&) = delete;
  ~SheetBuilder() { csv_free(&parser_); }

  Sheet parse(std::string_view text) {
    const auto on_cell = [](void* bytes, size_t size, void* self) {
      static_cast<SheetBuilder*>(self)->add_cell({static_cast<const char*>(bytes), size});
    };
    const auto on_row_end = [](int character, void* self) {
      static_cast<SheetBuilder*>(self)->end_row(character);
    };
    if (csv_parse(&parser_, text.data(), text.size(), on_cell, on_row_end, this) != text.size() ||
        csv_fini(&parser_, on_cell, on_row_end, this) != 0) {
      stop("a double quote is out of place, or is never closed");
    }
    return std::move(sheet_);
  }

 private:
  void add_cell(std::string_view cell) {
    ++columns_;
    cell = trim_cell(cell);
    if (cell.size() >= 3 && cell.starts_with("=\"") && cell.ends_with('"'))
      cell = cell.substr(2, cell.size() - 3);
    if (cell.empty()) return;
    if (columns_ > kMaxSheetColumns) stop(concat("it has more than ", kMaxSheetColumns, " columns"));
    if (!sheet_.problem.empty()) return;
    cells_.resize(columns_);
    cells_.back() = cell;
  }

  void end_row(int character) {
    const bool completes_crlf = character == CSV_LF && last_row_end_ == CSV_CR && columns_ == 0;
    last_row_end_ = character;
    if (completes_crlf) return;
    if (!cells_.empty() && sheet_.rows.size() == max_rows_) stop("the file has too many rows; split it");
    if (!cells_.empty() && sheet_.problem.empty())
      sheet_.rows.push_back({number_, std::exchange(cells_, {})});
    columns_ = 0;
    ++number_;
  }

  // The callbacks cannot throw through libcsv, so they ignore the rest instead.
  void stop(std::string_view problem) {
    if (sheet_.problem.empty()) sheet_.problem = concat("row ", number_, ": ", problem);
  }

  csv_parser parser_{};
  const size_t max_rows_;
  Sheet sheet_;
  size_t number_ = 1;
  size_t columns_ = 0;
  std::vector<std::string> cells_;
  int last_row_end_ = 0;
};

}  // namespace

Sheet parse_csv(std::string_view text, char delimiter, size_t max_rows) {
  return SheetBuilder(delimiter, max_rows).parse(text);
}

std::string text_cell(std::string_view text) {
  PSSP_CHECK(text.find('"') == std::string_view::npos);
  return concat(R"("="")", text, R"(""")");
}

std::string_view trim_cell(std::string_view cell) {
  for (size_t size_before = 0; cell.size() != size_before;) {
    size_before = cell.size();
    cell = trim(cell);
    // No-break, narrow no-break, zero-width and ideographic space, and the byte-order mark.
    for (const std::string_view space : {"\u00a0", "\u202f", "\u200b", "\u3000", "\ufeff"}) {
      if (cell.starts_with(space)) cell.remove_prefix(space.size());
      if (cell.ends_with(space)) cell.remove_suffix(space.size());
    }
  }
  return cell;
}

}  // namespace pssp::cli
