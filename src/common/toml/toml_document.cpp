#include "common/toml/toml_document.h"

#include <algorithm>
#include <sstream>
#include <toml.hpp>

#include "common/base/failure.h"
#include "common/base/file.h"
#include "common/base/text.h"

namespace pssp::toml {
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

// toml11's own location() counts lines from the top for every value, which is quadratic.
size_t offset_of(const ::toml::value& value) {
  const auto* region = dynamic_cast<const ::toml::detail::region*>(::toml::detail::get_region(value));
  return region == nullptr ? 0 : region->first() - region->begin();
}

TomlNode to_node(const ::toml::value& value, std::string key) {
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
    for (const ::toml::value& element : value.as_array()) node.children.push_back(to_node(element, node.key));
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
std::string_view describe_syntax_error(std::string_view message, std::string_view line) {
  const std::string_view headline = message.substr(0, message.find('\n'));
  const auto mentions = [headline](std::string_view part) { return headline.find(part) != headline.npos; };
  if (mentions("toml::insert_value")) return "this key or table is defined twice; keep one";
  if (mentions("escape")) return "a backslash starts an escape; double it, or use 'single quotes'";
  for (const std::string_view lookalike : {"\u00a0", "\u3000", "\u201c", "\u201d", "\uff1d", "\uff0c"}) {
    if (line.find(lookalike) != line.npos) {
      return "has a no-break space, a curly quote or full-width punctuation; type the line again in ASCII";
    }
  }
  return "not valid TOML; write key = value, with text in straight \"quotes\", true or false in lower case, "
         "numbers without units and lists in [brackets]";
}

}  // namespace

TomlDocument::TomlDocument(std::string path)
    : path_(std::move(path)), text_(read_file(path_, kMaxFileBytes)) {
  check_lines();
  check_structure();
  try {
    std::istringstream stream(text_ + '\n');
    root_ = to_node(::toml::parse(stream, path_), "");
  } catch (const ::toml::exception& error) {
    const size_t line = error.location().line();
    fail_on_line(line, describe_syntax_error(error.what(), line_text(line)));
  } catch (const std::exception&) {
    throw Failure(concat(printable(path_), ": ", describe_syntax_error("", "")));
  }
}

std::string TomlDocument::place(size_t offset) const {
  return concat(printable(path_), ':', line_at(offset));
}

void TomlDocument::check_lines() const {
  const std::string_view text = text_;
  for (size_t start = 0, number = 1; start < text.size(); ++number) {
    const std::string_view line = text.substr(start, text.find('\n', start) - start);
    if (!is_valid_utf8(line) || line.find('\0') != line.npos) {
      fail_on_line(number, "not UTF-8 text; save the file as UTF-8");
    }
    if (!line.empty() && line.find('\r') < line.size() - 1) {
      fail_on_line(number, "a line ends with CR alone; save the file with LF or CRLF");
    }
    // toml11 copies the whole line for each value on it.
    if (line.size() > kMaxLineBytes) {
      fail_on_line(number, concat("the line is longer than ", kMaxLineBytes, " bytes; split it"));
    }
    start += line.size() + 1;
  }
}

// toml11 recurses for each bracket and each part of a dotted key, and reads the file from the top for each
// value, so all of those are counted before it runs.
void TomlDocument::check_structure() const {
  std::vector<size_t> enclosing;  // The depth outside each open bracket.
  size_t depth = 0;
  size_t entries = 0;
  for (size_t at = 0; at < text_.size();) {
    const char character = text_[at];
    if (character == '"' || character == '\'' || character == '#') {
      at = skip_string_or_comment(text_, at);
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
    if (depth > kMaxNesting) {
      fail_on_line(line_at(at), concat("nested more than ", kMaxNesting, " deep; no setting needs that"));
    }
    if (std::string_view("=,[.").find(character) != std::string_view::npos && ++entries > kMaxEntries) {
      fail_on_line(line_at(at), concat("the file has more than ", kMaxEntries, " keys and list entries"));
    }
    ++at;
  }
}

void TomlDocument::fail_on_line(size_t line, std::string_view problem) const {
  const std::string_view text = line_text(line);
  const std::string_view key = trim(text.substr(0, text.find('=')));
  const bool names_key = !key.empty() && key.size() <= kLongestShownKey &&
                         key.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_.") == key.npos;
  throw Failure(concat(printable(path_), ':', line, ": ", names_key ? concat(key, ": ") : "", problem));
}

std::string_view TomlDocument::line_text(size_t line) const {
  std::string_view rest = text_;
  for (size_t skipped = 1; skipped < line; ++skipped) rest.remove_prefix(rest.find('\n') + 1);
  return rest.substr(0, rest.find('\n'));
}

size_t TomlDocument::line_at(size_t offset) const {
  const std::string_view before = std::string_view(text_).substr(0, offset);
  return 1 + std::count(before.begin(), before.end(), '\n');
}

std::string printable_key(std::string_view key) {
  return key.size() <= kLongestShownKey ? printable(key) : concat("(a name of ", key.size(), " bytes)");
}

}  // namespace pssp::toml
