#include "common/base/json.h"

#include <simdjson.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "common/base/encoding.h"
#include "common/base/text.h"

namespace pssp {

// Declared in text.h, and defined here to keep simdjson's header in one file.
bool is_valid_utf8(std::string_view text) {
  return simdjson::validate_utf8(text.data(), text.size());
}

namespace json {
namespace {

[[noreturn]] void throw_member_error(std::string_view name, std::string_view problem) {
  throw Error(concat("member \"", printable(name, 64), "\" ", problem));
}

template <typename T>
const T& typed_member(const Object& object, std::string_view name, const T* (Value::*get)() const,
                      std::string_view expected) {
  const Value* value = object.find(name);
  if (value == nullptr) throw_member_error(name, "is missing");
  const T* typed = (value->*get)();
  if (typed == nullptr) throw_member_error(name, concat("must be ", expected));
  return *typed;
}

void write_string(std::string& out, std::string_view text) {
  const bool valid = is_valid_utf8(text);
  out += '"';
  for (const char character : text) {
    const auto byte = static_cast<uint8_t>(character);
    if (byte == '"' || byte == '\\') {
      out += {'\\', character};
    } else if (byte == '\n') {
      out += "\\n";
    } else if (byte < 0x20 || byte == 0x7f) {
      out += "\\u00" + to_hex({&character, 1});
    } else if (byte >= 0x80 && !valid) {
      out += "\\ufffd";
    } else {
      out += character;
    }
  }
  out += '"';
}

void write_value(std::string& out, const Value& value);

void write_object(std::string& out, const Object& object) {
  out += '{';
  for (const Object::Member& member : object.members()) {
    if (&member != object.members().data()) out += ',';
    write_string(out, member.first);
    out += ':';
    write_value(out, member.second);
  }
  out += '}';
}

void write_value(std::string& out, const Value& value) {
  if (const bool* flag = value.if_boolean()) {
    out += *flag ? "true" : "false";
  } else if (const int64_t* integer = value.if_integer()) {
    out += std::to_string(*integer);
  } else if (const double* number = value.if_double(); number != nullptr && std::isfinite(*number)) {
    std::array<char, 32> digits{};
    out.append(digits.data(), std::to_chars(digits.begin(), digits.end(), *number).ptr);
  } else if (const std::string* text = value.if_string()) {
    write_string(out, *text);
  } else if (const Object* object = value.if_object()) {
    write_object(out, *object);
  } else if (const Array* array = value.if_array()) {
    out += '[';
    for (const Value& element : *array) {
      if (&element != array->data()) out += ',';
      write_value(out, element);
    }
    out += ']';
  } else {
    out += "null";
  }
}

}  // namespace

// Copies simdjson's document, which dies at the next parse, and applies the rules that it lacks.
class TreeBuilder {
 public:
  static simdjson::dom::element parse(std::string_view text) {
    thread_local simdjson::dom::parser parser;
    simdjson::dom::element root;
    if (text.empty()) throw Error("invalid JSON: it is empty");
    if (const auto error = parser.parse(text.data(), text.size()).get(root)) {
      throw Error(concat("invalid JSON: ", simdjson::error_message(error)));
    }
    return root;
  }

  static Value value(simdjson::dom::element element, size_t depth) {
    using Type = simdjson::dom::element_type;
    switch (element.type()) {
      case Type::OBJECT:
        return object(element, depth);
      case Type::ARRAY:
        return array(element, depth);
      case Type::STRING:
        return element.get_string().value_unsafe();
      case Type::BOOL:
        return element.get_bool().value_unsafe();
      case Type::DOUBLE:
        return element.get_double().value_unsafe();
      case Type::INT64:
      case Type::UINT64:
        return integer(element);
      case Type::NULL_VALUE:
        break;
    }
    return {};
  }

  static Object object(simdjson::dom::element element, size_t depth) {
    check_depth(depth);
    const simdjson::dom::object source = element.get_object().value_unsafe();
    Object object;
    std::vector<std::string_view> names;
    for (const simdjson::dom::key_value_pair member : source) {
      names.push_back(member.key);
      object.members_.emplace_back(member.key, value(member.value, depth + 1));
    }
    std::sort(names.begin(), names.end());
    const auto repeated = std::adjacent_find(names.begin(), names.end());
    if (repeated != names.end()) throw_member_error(*repeated, "is repeated");
    return object;
  }

 private:
  static Array array(simdjson::dom::element element, size_t depth) {
    check_depth(depth);
    const simdjson::dom::array source = element.get_array().value_unsafe();
    Array array;
    for (const simdjson::dom::element item : source) array.push_back(value(item, depth + 1));
    return array;
  }

  static int64_t integer(simdjson::dom::element element) {
    constexpr auto kLimit = static_cast<int64_t>(kMaxInteger);
    int64_t integer = 0;
    if (element.get(integer) != simdjson::SUCCESS || integer > kLimit || integer < -kLimit) {
      throw Error("invalid JSON: an integer is not below 2^53");
    }
    return integer;
  }

  static void check_depth(size_t depth) {
    if (depth > kMaxDepth) throw Error(concat("invalid JSON: it is nested more than ", kMaxDepth, " deep"));
  }
};

Value parse(std::string_view text) {
  return TreeBuilder::value(TreeBuilder::parse(text), 1);
}

Object parse_object(std::string_view text) {
  const simdjson::dom::element root = TreeBuilder::parse(text);
  if (!root.is_object()) throw Error("invalid JSON: expected an object");
  return TreeBuilder::object(root, 1);
}

Object::Object() = default;
Object::Object(std::initializer_list<Member> members) : members_(members) {}
Object::Object(const Object&) = default;
Object::Object(Object&&) noexcept = default;
Object& Object::operator=(const Object&) = default;
Object& Object::operator=(Object&&) noexcept = default;
Object::~Object() = default;

Object& Object::set(std::string_view name, Value value) {
  for (Member& member : members_) {
    if (member.first != name) continue;
    member.second = std::move(value);
    return *this;
  }
  members_.emplace_back(name, std::move(value));
  return *this;
}

const Value* Object::find(std::string_view name) const {
  for (const Member& member : members_) {
    if (member.first == name) return &member.second;
  }
  return nullptr;
}

const std::string& Object::string(std::string_view name) const {
  return typed_member(*this, name, &Value::if_string, "a string");
}

uint64_t Object::integer(std::string_view name, uint64_t min, uint64_t max) const {
  const int64_t value = typed_member(*this, name, &Value::if_integer, "an integer");
  if (std::cmp_less(value, min) || std::cmp_greater(value, max)) {
    throw_member_error(name, concat("must be from ", min, " to ", max));
  }
  return value;
}

bool Object::boolean(std::string_view name) const {
  return typed_member(*this, name, &Value::if_boolean, "true or false");
}

const Array& Object::array(std::string_view name) const {
  return typed_member(*this, name, &Value::if_array, "an array");
}

const Object& Object::object(std::string_view name) const {
  return typed_member(*this, name, &Value::if_object, "an object");
}

std::vector<std::string> Object::strings(std::string_view name) const {
  std::vector<std::string> strings;
  for (const Value& element : array(name)) {
    const std::string* text = element.if_string();
    if (text == nullptr) throw_member_error(name, "must hold only strings");
    strings.push_back(*text);
  }
  return strings;
}

std::optional<std::string> Object::optional_string(std::string_view name) const {
  return has(name) ? std::optional(string(name)) : std::nullopt;
}

std::optional<uint64_t> Object::optional_integer(std::string_view name, uint64_t min, uint64_t max) const {
  return has(name) ? std::optional(integer(name, min, max)) : std::nullopt;
}

bool Object::boolean_or(std::string_view name, bool fallback) const {
  return has(name) ? boolean(name) : fallback;
}

void Object::allow_only(std::initializer_list<std::string_view> names) const {
  for (const Member& member : members_) {
    if (std::find(names.begin(), names.end(), member.first) == names.end()) {
      throw_member_error(member.first, "is unknown");
    }
  }
}

std::string Object::dump() const {
  std::string out;
  write_object(out, *this);
  return out;
}

std::string Value::dump() const {
  std::string out;
  write_value(out, *this);
  return out;
}

}  // namespace json
}  // namespace pssp
