#include "common/toml/table.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <sstream>
#include <utility>

#include "common/base/failure.h"
#include "common/base/file.h"
#include "common/base/spelling.h"
#include "common/base/text.h"
#include "common/base/units.h"

namespace pssp::toml {
namespace {

using Type = TomlNode::Type;

const TomlNode kNothing;

std::string_view type_in_words(Type type) {
  constexpr std::array<std::string_view, 7> kWords = {
      "text in quotes", "a whole number", "true or false", "a list in [brackets]",
      "a table",        "a fraction",     "a date or time"};
  return kWords[static_cast<size_t>(type)];
}

std::string wrong_type(Type wanted, Type found) {
  return concat("must be ", type_in_words(wanted), ", not ", type_in_words(found));
}

template <typename Bound>
std::string out_of_range(const Bound& min, const Bound& max) {
  std::ostringstream text;
  text.precision(15);  // So that a bound of a billion is written out.
  text << "must be from " << min << " to " << max;
  return text.str();
}

std::string list_names(Names names, std::string_view quote) {
  std::string text;
  for (const std::string_view name : names) text += concat(text.empty() ? "" : ", ", quote, name, quote);
  return text;
}

std::optional<size_t> position_in(Names names, std::string_view name) {
  const auto* found = std::find(names.begin(), names.end(), name);
  return found == names.end() ? std::nullopt : std::optional<size_t>(found - names.begin());
}

std::string advise_on_unknown(std::string_view key, Names known) {
  if (const auto meant = likely_meant(key, {known.begin(), known.end()})) {
    return concat("unknown key; did you mean ", *meant, '?');
  }
  return concat("unknown key; remove it or move it to its table. The keys here are ", list_names(known, ""));
}

}  // namespace

void Table::allow_only(Names keys) const {
  for (const TomlNode& member : node_->children) {
    if (!position_in(keys, member.key)) fail(member.key, advise_on_unknown(member.key, keys));
  }
}

Table Table::table(std::string_view key) const {
  const TomlNode* found = find(key);
  if (found != nullptr && found->type != Type::table) {
    fail(key, concat("must be one table; write [", prefix_, key, ']'));
  }
  return {*document_, found == nullptr ? kNothing : *found, concat(prefix_, key, '.')};
}

std::vector<Table> Table::tables(std::string_view key) const {
  if (const TomlNode* found = find(key); found != nullptr && found->type != Type::array) {
    fail(key, concat("must be a list of tables; write [[", prefix_, key, "]], with double brackets"));
  }
  std::vector<Table> entries;
  for (const TomlNode& entry : list(key, Type::table)) {
    entries.push_back({*document_, entry, concat(prefix_, key, '.')});
  }
  return entries;
}

std::string Table::string(std::string_view key) const {
  const TomlNode* found = find(key, Type::string);
  if (found == nullptr) fail(key, "is required; add it");
  if (found->string.empty()) fail(key, "must not be empty");
  return found->string;
}

std::string Table::path(std::string_view key) const {
  const std::string text = string(key);
  if (has_control_character(text)) fail(key, "must be a path, without line breaks or control characters");
  if (text.starts_with('~')) fail(key, "~ is not expanded; write the whole path");
  return resolve_beside(document_->path(), text);
}

Address Table::address(std::string_view key) const {
  const std::optional<Address> address = Address::parse(trim(string(key)));
  if (!address) {
    fail(key, R"(must be a host and a port up to 65535, such as "127.0.0.1:6688" or "[::1]:6688")");
  }
  return *address;
}

bool Table::boolean_or(std::string_view key, bool fallback) const {
  const TomlNode* found = find(key, Type::boolean);
  return found == nullptr ? fallback : found->integer != 0;
}

std::optional<int64_t> Table::integer(std::string_view key, int64_t min, int64_t max) const {
  const TomlNode* found = find(key, Type::integer);
  if (found == nullptr) return std::nullopt;
  if (found->integer < min || found->integer > max) fail(key, out_of_range(min, max));
  return found->integer;
}

std::optional<int64_t> Table::size(std::string_view key, int64_t min, int64_t max) const {
  const TomlNode* found = find(key);
  if (found == nullptr || found->type == Type::integer) return integer(key, min, max);
  const std::optional<uint64_t> bytes =
      found->type == Type::string ? parse_size(found->string) : std::nullopt;
  if (!bytes) fail(key, concat("must be a whole number of bytes without quotes, or ", kSizeRule));
  if (std::cmp_less(*bytes, min) || std::cmp_greater(*bytes, max)) {
    fail(key, out_of_range(format_exact_size(min), format_exact_size(max)));
  }
  return *bytes;
}

std::optional<int64_t> Table::ticks(std::string_view key, std::chrono::microseconds tick, int64_t min,
                                    int64_t max) const {
  const TomlNode* found = find(key);
  if (found == nullptr || found->type == Type::integer) return integer(key, min, max);
  const auto time = found->type == Type::string ? parse_duration(found->string) : std::nullopt;
  if (!time) fail(key, concat("must be a whole number without quotes, or ", kDurationRule));
  if (*time < min * tick || *time > max * tick) {
    fail(key, out_of_range(format_exact_duration(min * tick), format_exact_duration(max * tick)));
  }
  if ((*time % tick).count() != 0) fail(key, concat("must be a multiple of ", format_exact_duration(tick)));
  return *time / tick;
}

std::optional<double> Table::number(std::string_view key, double min, double max) const {
  const TomlNode* found = find(key);
  if (found == nullptr) return std::nullopt;
  if (found->type != Type::integer && found->type != Type::fraction) {
    fail(key, concat("must be a number, not ", type_in_words(found->type)));
  }
  const double value = found->type == Type::integer ? static_cast<double>(found->integer) : found->fraction;
  if (std::isnan(value) || value < min || value > max) fail(key, out_of_range(min, max));
  return value;
}

std::vector<std::string> Table::strings(std::string_view key) const {
  std::vector<std::string> values;
  for (const TomlNode& entry : list(key, Type::string)) values.push_back(entry.string);
  return values;
}

std::vector<int64_t> Table::integers(std::string_view key, int64_t min, int64_t max) const {
  std::vector<int64_t> values;
  for (const TomlNode& entry : list(key, Type::integer)) {
    if (entry.integer < min || entry.integer > max) fail_entry(key, values.size(), out_of_range(min, max));
    values.push_back(entry.integer);
  }
  return values;
}

std::optional<size_t> Table::choice(std::string_view key, Names names) const {
  const TomlNode* found = find(key, Type::string);
  if (found == nullptr) return std::nullopt;
  const std::optional<size_t> position = position_in(names, found->string);
  if (!position) fail(key, concat("must be one of ", list_names(names, "\"")));
  return position;
}

std::vector<size_t> Table::choices(std::string_view key, Names names) const {
  std::vector<size_t> positions;
  for (const TomlNode& entry : list(key, Type::string)) {
    const std::optional<size_t> position = position_in(names, entry.string);
    if (!position) fail_entry(key, positions.size(), concat("must be one of ", list_names(names, "\"")));
    positions.push_back(*position);
  }
  return positions;
}

std::string Table::describe(std::string_view key, std::string_view problem) const {
  const TomlNode* found = find(key);
  return describe_at(found == nullptr ? *node_ : *found, key, problem);
}

void Table::fail(std::string_view key, std::string_view problem) const {
  throw Failure(describe(key, problem));
}

void Table::fail_entry(std::string_view key, size_t index, std::string_view problem) const {
  throw Failure(describe_at(find(key)->children.at(index), key, concat("entry ", index + 1, ' ', problem)));
}

const TomlNode* Table::find(std::string_view key) const {
  for (const TomlNode& member : node_->children) {
    if (member.key == key) return &member;
  }
  return nullptr;
}

const TomlNode* Table::find(std::string_view key, Type type) const {
  const TomlNode* found = find(key);
  if (found != nullptr && found->type != type) fail(key, wrong_type(type, found->type));
  return found;
}

const std::vector<TomlNode>& Table::list(std::string_view key, Type type) const {
  const TomlNode* found = find(key, Type::array);
  if (found == nullptr) return kNothing.children;
  for (size_t i = 0; i < found->children.size(); ++i) {
    if (found->children[i].type != type) fail_entry(key, i, wrong_type(type, found->children[i].type));
  }
  return found->children;
}

std::string Table::describe_at(const TomlNode& node, std::string_view key, std::string_view problem) const {
  const bool has_line = &node != &kNothing && &node != &document_->root();
  return concat(has_line ? document_->place(node.offset) : printable(document_->path()), ": ", prefix_,
                printable_key(key), ": ", problem);
}

}  // namespace pssp::toml
