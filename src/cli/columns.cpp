#include "cli/columns.h"

#include <algorithm>
#include <array>

#include "common/base/bytes.h"
#include "common/base/clock.h"
#include "common/base/text.h"

namespace pssp::cli {
namespace {

uint64_t as_count(const json::Value& value) {
  const int64_t* integer = value.if_integer();
  return integer != nullptr && *integer > 0 ? *integer : 0;
}

}  // namespace

std::string cell_text(const json::Value& value) {
  std::string text;
  if (const json::Array* elements = value.if_array()) {
    for (const json::Value& element : *elements) text += concat(text.empty() ? "" : ",", cell_text(element));
  } else if (!value.is_null()) {
    text = printable(value.if_string() != nullptr ? *value.if_string() : value.dump());
  }
  return text.empty() ? "-" : text;
}

std::string time_cell(const json::Object&, const json::Value& unix_ms) {
  return console::format_time(as_count(unix_ms));
}

std::string age_cell(const json::Object&, const json::Value& unix_ms) {
  const uint64_t now = unix_milliseconds();
  return format_duration(now - std::min(now, as_count(unix_ms)));
}

std::string bytes_cell(const json::Object&, const json::Value& bytes) {
  return format_bytes(as_count(bytes));
}

std::string format_duration(uint64_t milliseconds) {
  const auto two_units = [](uint64_t large, char large_unit, uint64_t small, char small_unit) {
    return concat(large, large_unit, small < 10 ? "0" : "", small, small_unit);
  };
  const uint64_t seconds = milliseconds / 1000;
  const uint64_t minutes = seconds / 60;
  const uint64_t hours = minutes / 60;
  if (hours >= 24) return two_units(hours / 24, 'd', hours % 24, 'h');
  if (hours > 0) return two_units(hours, 'h', minutes % 60, 'm');
  if (minutes > 0) return two_units(minutes, 'm', seconds % 60, 's');
  return concat(seconds, 's');
}

std::string format_bytes(uint64_t bytes) {
  if (bytes < kKiB) return concat(bytes, " B");
  constexpr std::array kUnits{" KiB", " MiB", " GiB", " TiB", " PiB"};
  uint64_t tenths = bytes * 10 / kKiB;
  size_t unit = 0;
  for (; tenths >= 10 * kKiB && unit + 1 < kUnits.size(); ++unit) tenths /= kKiB;
  return concat(tenths / 10, '.', tenths % 10, kUnits[unit]);
}

std::string count_of(uint64_t count, std::string_view noun) {
  return concat(count, ' ', noun, count == 1 ? "" : "s");
}

const json::Object& as_object(const json::Value& value) {
  if (value.if_object() == nullptr)
    throw json::Error("the broker's answer lists something that is no object");
  return *value.if_object();
}

console::Table make_table(std::span<const Column> columns, const json::Array& items) {
  console::Table table(1);
  for (const Column& column : columns) table.front().emplace_back(column.heading);
  for (const json::Value& value : items) {
    const json::Object& item = as_object(value);
    std::vector<std::string>& row = table.emplace_back();
    for (const Column& column : columns) {
      const json::Value* member = item.find(column.member);
      if (member == nullptr) {
        row.emplace_back("-");
      } else {
        row.push_back(column.format != nullptr ? column.format(item, *member) : cell_text(*member));
      }
    }
  }
  return table;
}

}  // namespace pssp::cli
