#pragma once

#include <chrono>
#include <concepts>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/address.h"
#include "common/toml/toml_document.h"

namespace pssp::toml {

using Names = std::initializer_list<std::string_view>;

// Typed reading of one table of a document, which must outlive it. Whatever is wrong throws a Failure that
// reads "FILE:LINE: KEY: problem and remedy", and never quotes a value, since that could be a secret.
class Table {
 public:
  explicit Table(const TomlDocument& document) : Table(document, document.root(), "") {}

  // Refuses any other key, and suggests the nearest. Call it first, so that a misspelt key is not reported as
  // a missing one.
  void allow_only(Names keys) const;
  bool has(std::string_view key) const { return find(key) != nullptr; }

  // An absent table reads as an empty one.
  Table table(std::string_view key) const;
  std::vector<Table> tables(std::string_view key) const;

  // These three require the key. A relative path starts at the document's folder.
  std::string string(std::string_view key) const;
  std::string path(std::string_view key) const;
  Address address(std::string_view key) const;

  bool boolean_or(std::string_view key, bool fallback) const;
  std::optional<int64_t> integer(std::string_view key, int64_t min, int64_t max) const;
  // A whole number of bytes, or text with a unit, such as "10GiB".
  std::optional<int64_t> size(std::string_view key, int64_t min, int64_t max) const;
  // A whole number or a fraction.
  std::optional<double> number(std::string_view key, double min, double max) const;
  // An absent list reads as an empty one.
  std::vector<std::string> strings(std::string_view key) const;
  std::vector<int64_t> integers(std::string_view key, int64_t min, int64_t max) const;
  // Positions in `names`.
  std::optional<size_t> choice(std::string_view key, Names names) const;
  std::vector<size_t> choices(std::string_view key, Names names) const;

  // Each read() leaves `value` as it is when the key is absent.
  template <std::integral T>
  void read(std::string_view key, T& value, int64_t min, int64_t max) const {
    if (const auto found = integer(key, min, max)) value = static_cast<T>(*found);
  }
  template <std::integral T>
  void read_size(std::string_view key, T& bytes, int64_t min, int64_t max) const {
    if (const auto found = size(key, min, max)) bytes = static_cast<T>(*found);
  }
  // A whole number in the unit of `value`, like the bounds, or text with a unit of its own, such as "7d".
  template <typename Rep, typename Period>
  void read(std::string_view key, std::chrono::duration<Rep, Period>& value, int64_t min, int64_t max) const {
    constexpr std::chrono::duration<Rep, Period> kTick(1);
    if (const auto found = ticks(key, kTick, min, max)) value = *found * kTick;
  }
  // `names` follows the order of the enumerators.
  template <typename Enum>
  void read(std::string_view key, Enum& value, Names names) const {
    if (const auto found = choice(key, names)) value = static_cast<Enum>(*found);
  }

  // "FILE:LINE: KEY: problem", with the table's own line if the key is absent.
  std::string describe(std::string_view key, std::string_view problem) const;
  [[noreturn]] void fail(std::string_view key, std::string_view problem) const;
  // For one entry of a list.
  [[noreturn]] void fail_entry(std::string_view key, size_t index, std::string_view problem) const;

 private:
  Table(const TomlDocument& document, const TomlNode& node, std::string prefix)
      : document_(&document), node_(&node), prefix_(std::move(prefix)) {}

  std::optional<int64_t> ticks(std::string_view key, std::chrono::microseconds tick, int64_t min,
                               int64_t max) const;
  const TomlNode* find(std::string_view key) const;
  const TomlNode* find(std::string_view key, TomlNode::Type type) const;
  const std::vector<TomlNode>& list(std::string_view key, TomlNode::Type type) const;
  std::string describe_at(const TomlNode& node, std::string_view key, std::string_view problem) const;

  const TomlDocument* document_;
  const TomlNode* node_;
  std::string prefix_;  // Such as "management.".
};

}  // namespace pssp::toml
