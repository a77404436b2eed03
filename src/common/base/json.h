#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "common/base/failure.h"

// JSON as a small tree, for everything off the hot path. simdjson parses; its header stays in json.cpp.
namespace pssp::json {

inline constexpr uint64_t kMaxInteger = (uint64_t{1} << 53) - 1;
inline constexpr size_t kMaxDepth = 16;

// Text that is no JSON, or a value of the wrong shape. The message may name a member, but quotes no value.
class Error : public Failure {
 public:
  using Failure::Failure;
};

class Value;
using Array = std::vector<Value>;

// Members keep their order. The typed readers throw an Error that names the member.
class Object {
 public:
  using Member = std::pair<std::string, Value>;

  Object();
  Object(std::initializer_list<Member> members);
  Object(const Object&);
  Object(Object&&) noexcept;
  Object& operator=(const Object&);
  Object& operator=(Object&&) noexcept;
  ~Object();

  // Adds or replaces a member.
  Object& set(std::string_view name, Value value);
  template <typename T>
  Object& set_if(std::string_view name, const std::optional<T>& value) {
    return value ? set(name, *value) : *this;
  }

  const Value* find(std::string_view name) const;
  bool has(std::string_view name) const { return find(name) != nullptr; }
  const std::vector<Member>& members() const { return members_; }

  const std::string& string(std::string_view name) const;
  uint64_t integer(std::string_view name, uint64_t min = 0, uint64_t max = kMaxInteger) const;
  bool boolean(std::string_view name) const;
  const Array& array(std::string_view name) const;
  const Object& object(std::string_view name) const;
  std::vector<std::string> strings(std::string_view name) const;

  std::optional<std::string> optional_string(std::string_view name) const;
  std::optional<uint64_t> optional_integer(std::string_view name, uint64_t min = 0,
                                           uint64_t max = kMaxInteger) const;
  bool boolean_or(std::string_view name, bool fallback) const;

  // Throws if there is a member that is not listed.
  void allow_only(std::initializer_list<std::string_view> names) const;

  std::string dump() const;

 private:
  friend class TreeBuilder;

  std::vector<Member> members_;
};

class Value {
 public:
  // NOLINTBEGIN(google-explicit-constructor): conversions let a document be written as a literal.
  Value() = default;
  Value(bool value) : value_(value) {}
  Value(std::integral auto value) : value_(static_cast<int64_t>(value)) {}
  Value(double value) : value_(value) {}
  Value(const char* value) : value_(std::string(value)) {}
  Value(std::string_view value) : value_(std::string(value)) {}
  Value(std::string value) : value_(std::move(value)) {}
  Value(Array value) : value_(std::move(value)) {}
  Value(Object value) : value_(std::move(value)) {}
  Value(const std::vector<std::string>& strings) : value_(Array(strings.begin(), strings.end())) {}
  // NOLINTEND(google-explicit-constructor)

  // Each is null if the value has another type.
  const bool* if_boolean() const { return std::get_if<bool>(&value_); }
  const int64_t* if_integer() const { return std::get_if<int64_t>(&value_); }
  const double* if_double() const { return std::get_if<double>(&value_); }
  const std::string* if_string() const { return std::get_if<std::string>(&value_); }
  const Array* if_array() const { return std::get_if<Array>(&value_); }
  const Object* if_object() const { return std::get_if<Object>(&value_); }
  bool is_null() const { return value_.index() == 0; }

  // Compact, on one line. A byte of a string that is no valid UTF-8 becomes U+FFFD.
  std::string dump() const;

 private:
  std::variant<std::monostate, bool, int64_t, double, std::string, Array, Object> value_;
};

// Both throw an Error for bad syntax or UTF-8, a repeated member, nesting beyond kMaxDepth, and an integer
// beyond kMaxInteger.
Value parse(std::string_view text);
Object parse_object(std::string_view text);

}  // namespace pssp::json
