#include "common/toml/toml_document.h"

#include <algorithm>

#include "common/base/encoding.h"
#include "common/base/failure.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/toml/parser.h"

namespace pssp::toml {
namespace {

constexpr size_t kLongestShownKey = 40;

// Whether `rest`, which follows a backslash, is an escape of TOML 1.0.
bool is_escape(std::string_view rest, bool is_multiline) {
  if (rest.empty()) return false;
  if (rest[0] == 'u' || rest[0] == 'U') {
    const size_t digits = rest[0] == 'u' ? 4 : 8;
    return rest.size() > digits && from_hex(rest.substr(1, digits)).has_value();
  }
  const std::string_view allowed = is_multiline ? "btnfr\"\\ \t\r\n" : "btnfr\"\\";
  return allowed.find(rest[0]) != allowed.npos;
}

std::string_view describe_syntax_error(std::string_view line) {
  for (const std::string_view lookalike : {"\u00a0", "\u3000", "\u201c", "\u201d", "\uff1d", "\uff0c"}) {
    if (line.find(lookalike) != line.npos) {
      return "has a no-break space, a curly quote or full-width punctuation; type the line again in ASCII";
    }
  }
  return "not valid TOML; write key = value, with text in straight \"quotes\", true or false in lower case, "
         "a number with a unit in quotes too, as \"7d\", and lists in [brackets]";
}

}  // namespace

TomlDocument::TomlDocument(std::string path)
    : path_(std::move(path)), text_(read_file(path_, kMaxFileBytes)) {
  check_lines();
  check_structure();
  std::variant<TomlNode, SyntaxError> parsed = parse(text_);
  if (const auto* error = std::get_if<SyntaxError>(&parsed)) {
    if (error->line == 0) throw Failure(concat(printable(path_), ": ", describe_syntax_error("")));
    if (error->is_defined_twice) fail_on_line(error->line, "this key or table is defined twice; keep one");
    fail_on_line(error->line, describe_syntax_error(line_text(error->line)));
  }
  root_ = std::get<TomlNode>(std::move(parsed));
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
      at = character == '#' ? text_.find('\n', at) : check_string(at);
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

// Returns where the string that opens at `start` ends. toml11 calls a bad escape or an unclosed multi-line
// string merely invalid, and its versions blame different lines, so those two are found here.
size_t TomlDocument::check_string(size_t start) const {
  const std::string_view text = text_;
  const char quote = text[start];
  const std::string triple(3, quote);
  const bool is_multiline = text.substr(start).starts_with(triple);
  for (size_t at = start + (is_multiline ? 3 : 1); at < text.size(); ++at) {
    if (quote == '"' && text[at] == '\\') {
      if (!is_escape(text.substr(at + 1), is_multiline)) {
        fail_on_line(line_at(at), "a backslash starts an escape; double it, or use 'single quotes'");
      }
      ++at;
    } else if (!is_multiline && (text[at] == quote || text[at] == '\n')) {
      return at + 1;
    } else if (is_multiline && text.substr(at).starts_with(triple)) {
      return std::min(text.find_first_not_of(quote, at), text.size());
    }
  }
  if (is_multiline) fail_on_line(line_at(start), describe_syntax_error(""));
  return text.size();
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
