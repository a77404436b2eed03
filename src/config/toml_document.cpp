#include "config/toml_document.h"

#include <algorithm>
#include <sstream>
#include <toml.hpp>

#include "base/failure.h"
#include "base/file.h"
#include "base/text.h"

namespace pssp::config {
namespace {

constexpr size_t kLongestShownKey = 40;

// Where the string or comment that starts at `at` ends.
size_t skip_string_or_comment(std::string_view text, size_t at) {
  const char opener = text[at];
  if (opener == '#') return std::min(text.find('\n', at), text.size());
  const std::string triple(3, opener);
  const bool multiline = text.substr(at).starts_with(triple);
  for (at += multiline ? 3 : 1; at < text.size(); ++at) {
    if (opener == '"' && text[at] == '\\') {
      ++at;
    } else if (!multiline && (text[at] == opener || text[at] == '\n')) {
      return at + 1;
    } else if (multiline && text.substr(at).starts_with(triple)) {
      return std::min(text.find_first_not_of(opener, at), text.size());
    }
  }
  return text.size();
}

// toml11 recurses for each bracket and each part of a dotted key, so those are counted before it runs.
size_t find_excess_nesting(std::string_view text) {
  std::vector<size_t> enclosing;  // The depth outside each open bracket.
  size_t depth = 0;
  for (size_t at = 0; at < text.size();) {
    const char character = text[at];
    if (character == '"' || character == '\'' || character == '#') {
      at = skip_string_or_comment(text, at);
      continue;
    }
    if (character == '[' || character == '{') {
      enclosing.push_back(depth++);
    } else if ((character == ']' || character == '}') && !enclosing.empty()) {
      depth = enclosing.back();
      enclosing.pop_back();
    } else if (character == '.') {
      ++depth;
    } else if (character == ',' || character == '\n') {
      depth = enclosing.empty() ? 0 : enclosing.back() + 1;
    }
    if (depth > kMaxNesting) return at;
    ++at;
  }
  return std::string_view::npos;
}

// toml11's own location() counts lines from the top for every value, which is quadratic.
size_t offset_of(const toml::value& value) {
  const auto* region = dynamic_cast<const toml::detail::region*>(toml::detail::get_region(value));
  return region == nullptr ? 0 : region->first() - region->begin();
}

TomlNode to_node(const toml::value& value, std::string key) {
  using Type = TomlNode::Type;
  TomlNode node{.key = std::move(key), .offset = offset_of(value)};
  if (value.is_string()) {
    node.type = Type::string;
    node.string = value.as_string().str;
  } else if (value.is_integer()) {
    node.type = Type::integer;
    node.integer = value.as_integer();
  } else if (value.is_boolean()) {
    node.type = Type::boolean;
    node.integer = value.as_boolean() ? 1 : 0;
  } else if (value.is_array()) {
    node.type = Type::array;
    for (const toml::value& element : value.as_array()) node.children.push_back(to_node(element, node.key));
  } else if (value.is_table()) {
    for (const auto& [name, member] : value.as_table()) node.children.push_back(to_node(member, name));
    std::sort(node.children.begin(), node.children.end(),
              [](const TomlNode& a, const TomlNode& b) { return a.offset < b.offset; });
  } else {
    node.type = value.is_floating() ? Type::fraction : Type::date;
  }
  return node;
}

// toml11's messages quote the line, secrets included, so they only choose among ours.
std::string_view describe_syntax_error(std::string_view message) {
  const std::string_view headline = message.substr(0, message.find('\n'));
  const auto mentions = [headline](std::string_view part) { return headline.find(part) != headline.npos; };
  if (mentions("toml::insert_value")) return "this key or table is defined twice; keep one";
  if (mentions("escape")) return "a backslash starts an escape; double it, or use 'single quotes'";
  return "not valid TOML; write key = value, with text in straight \"quotes\", true or false in lower case, "
         "numbers without units and lists in [brackets]";
}

}  // namespace

TomlDocument::TomlDocument(std::string path)
    : path_(std::move(path)), text_(read_file(path_, kMaxFileBytes)) {
  check_shape();
  try {
    std::istringstream stream(text_ + '\n');
    root_ = to_node(toml::parse(stream, path_), "");
  } catch (const toml::exception& error) {
    fail_on_line(error.location().line(), describe_syntax_error(error.what()));
  } catch (const std::exception&) {
    throw Failure(concat(printable(path_), ": ", describe_syntax_error("")));
  }
}

std::string TomlDocument::place(size_t offset) const {
  return concat(printable(path_), ':', line_at(offset));
}

void TomlDocument::check_shape() const {
  const std::string_view text = text_;
  for (size_t start = 0, number = 1; start < text.size(); ++number) {
    const std::string_view line = text.substr(start, text.find('\n', start) - start);
    if (!is_valid_utf8(line) || line.find('\0') != line.npos) {
      fail_on_line(number, "not UTF-8 text; save the file as UTF-8");
    }
    // toml11 copies the whole line for each value on it.
    if (line.size() > kMaxLineBytes) {
      fail_on_line(number, concat("the line is longer than ", kMaxLineBytes, " bytes; split it"));
    }
    start += line.size() + 1;
  }
  if (const size_t at = find_excess_nesting(text); at != text.npos) {
    fail_on_line(line_at(at), concat("nested more than ", kMaxNesting, " deep; no setting needs that"));
  }
}

void TomlDocument::fail_on_line(size_t line, std::string_view problem) const {
  std::string_view rest = text_;
  for (size_t skipped = 1; skipped < line; ++skipped) rest.remove_prefix(rest.find('\n') + 1);
  const std::string_view key = trim(rest.substr(0, rest.find_first_of("=\n")));
  const bool names_key = !key.empty() && key.size() <= kLongestShownKey &&
                         key.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_.") == key.npos;
  throw Failure(concat(printable(path_), ':', line, ": ", names_key ? concat(key, ": ") : "", problem));
}

size_t TomlDocument::line_at(size_t offset) const {
  const std::string_view before = std::string_view(text_).substr(0, offset);
  return 1 + std::count(before.begin(), before.end(), '\n');
}

std::string printable_key(std::string_view key) {
  return key.size() <= kLongestShownKey ? printable(key) : concat("(a name of ", key.size(), " bytes)");
}

}  // namespace pssp::config
