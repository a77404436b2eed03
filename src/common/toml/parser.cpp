#include "common/toml/parser.h"

#include <algorithm>
#include <limits>
#include <sstream>
#include <toml.hpp>

namespace pssp::toml {
namespace {

#if TOML11_VERSION_MAJOR >= 4

struct Types : ::toml::type_config {
  using comment_type = ::toml::discard_comments;

  // A number beyond 64 bits saturates, as in toml11 3, so that its setting refuses it and names its range.
  static ::toml::result<integer_type, ::toml::error_info> parse_int(const std::string& digits,
                                                                    const ::toml::source_location& where,
                                                                    uint8_t base) {
    using Limits = std::numeric_limits<integer_type>;
    const integer_type saturated = digits.starts_with('-') ? Limits::min() : Limits::max();
    return ::toml::ok(type_config::parse_int(digits, where, base).unwrap_or(saturated));
  }
  static ::toml::result<floating_type, ::toml::error_info> parse_float(const std::string& digits,
                                                                       const ::toml::source_location& where,
                                                                       bool is_hex) {
    using Limits = std::numeric_limits<floating_type>;
    const floating_type saturated = digits.starts_with('-') ? Limits::lowest() : Limits::max();
    return ::toml::ok(type_config::parse_float(digits, where, is_hex).unwrap_or(saturated));
  }
};
using Value = ::toml::basic_value<Types>;

Value parse_value(std::istream& stream) {
  return ::toml::parse<Types>(stream, "", ::toml::spec::v(1, 0, 0));
}

size_t line_of(const ::toml::syntax_error& error) {
  const auto& places = error.errors().at(0).locations();
  return places.empty() ? 0 : places.front().first.first_line_number();
}

size_t offset_of(const Value& value, const std::vector<size_t>& line_starts) {
  const ::toml::source_location where = value.location();
  return line_starts.at(std::max<size_t>(where.first_line_number(), 1) - 1) + where.first_column_number() - 1;
}

#else

using Value = ::toml::value;

Value parse_value(std::istream& stream) {
  return ::toml::parse(stream, "");
}

size_t line_of(const ::toml::syntax_error& error) {
  return error.location().line();
}

// The public location() of version 3 counts lines from the top for every value, which is quadratic.
size_t offset_of(const Value& value, const std::vector<size_t>& /*line_starts*/) {
  const auto* region = dynamic_cast<const ::toml::detail::region*>(::toml::detail::get_region(value));
  return region == nullptr ? 0 : region->first() - region->begin();
}

#endif

std::vector<size_t> find_line_starts(std::string_view text) {
  std::vector<size_t> starts{0};
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '\n') starts.push_back(at + 1);
  }
  return starts;
}

TomlNode to_node(const Value& value, std::string key, const std::vector<size_t>& line_starts) {
  using Type = TomlNode::Type;
  TomlNode node{.key = std::move(key), .offset = offset_of(value, line_starts)};
  if (value.is_string()) {
    node.type = Type::string;
    node.string = ::toml::get<std::string>(value);
  } else if (value.is_integer()) {
    node.type = Type::integer;
    node.integer = value.as_integer();
  } else if (value.is_boolean()) {
    node.type = Type::boolean;
    node.integer = value.as_boolean() ? 1 : 0;
  } else if (value.is_array()) {
    node.type = Type::array;
    for (const Value& element : value.as_array())
      node.children.push_back(to_node(element, node.key, line_starts));
  } else if (value.is_table()) {
    for (const auto& [name, member] : value.as_table())
      node.children.push_back(to_node(member, name, line_starts));
    std::sort(node.children.begin(), node.children.end(),
              [](const TomlNode& a, const TomlNode& b) { return a.offset < b.offset; });
  } else if (value.is_floating()) {
    node.type = Type::fraction;
    node.fraction = value.as_floating();
  } else {
    node.type = Type::date;
  }
  return node;
}

// toml11's messages quote the line, secrets included, so they only choose among ours.
bool says_defined_twice(std::string_view message) {
  const std::string_view headline = message.substr(0, message.find('\n'));
  return headline.find("toml::insert_value") != headline.npos;
}

}  // namespace

std::variant<TomlNode, SyntaxError> parse(const std::string& text) {
  const std::string terminated = text + '\n';
  try {
    std::istringstream stream(terminated);
    return to_node(parse_value(stream), "", find_line_starts(terminated));
  } catch (const ::toml::syntax_error& error) {
    return SyntaxError{line_of(error), says_defined_twice(error.what())};
  } catch (const std::exception&) {
    return SyntaxError{};
  }
}

}  // namespace pssp::toml
