#pragma once

#include <span>
#include <string>

#include "common/base/json.h"
#include "common/console/console.h"

// The broker's JSON as tables.
namespace pssp::cli {

struct Column {
  using Formatter = std::string (*)(const json::Object& item, const json::Value& member);

  const char* heading;
  const char* member;
  Formatter format = nullptr;  // By default the value itself. An absent member is "-".
};

std::string cell_text(const json::Value& value);
std::string time_cell(const json::Object& item, const json::Value& unix_ms);
std::string age_cell(const json::Object& item, const json::Value& unix_ms);
std::string bytes_cell(const json::Object& item, const json::Value& bytes);

// Such as "3m07s" and "1.5 MiB".
std::string format_duration(uint64_t milliseconds);
std::string format_bytes(uint64_t bytes);

// Such as "1 message" and "2 messages".
std::string count_of(uint64_t count, std::string_view noun);

// Throws json::Error for anything else.
const json::Object& as_object(const json::Value& value);

console::Table make_table(std::span<const Column> columns, const json::Array& items);

}  // namespace pssp::cli
