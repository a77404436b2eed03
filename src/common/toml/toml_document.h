#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// TOML as a small tree.
namespace pssp::toml {

inline constexpr size_t kMaxFileBytes = size_t{1} << 20;
inline constexpr size_t kMaxLineBytes = size_t{1} << 14;
inline constexpr size_t kMaxNesting = 32;
inline constexpr size_t kMaxEntries = 32768;

struct TomlNode {
  enum class Type { string, integer, boolean, array, table, fraction, date };

  Type type = Type::table;
  std::string key;    // Under which its table holds it.
  size_t offset = 0;  // In the document's text.
  std::string string;
  int64_t integer = 0;  // Or the boolean.
  double fraction = 0;
  std::vector<TomlNode> children;  // In the order of the file.
};

class TomlDocument {
 public:
  // Throws a Failure that gives the line and quotes no value.
  explicit TomlDocument(std::string path);

  const std::string& path() const { return path_; }
  const TomlNode& root() const { return root_; }

  // "FILE:LINE"
  std::string place(size_t offset) const;

 private:
  void check_lines() const;
  void check_structure() const;
  size_t check_string(size_t start) const;
  [[noreturn]] void fail_on_line(size_t line, std::string_view problem) const;
  std::string_view line_text(size_t line) const;
  size_t line_at(size_t offset) const;

  std::string path_;
  std::string text_;
  TomlNode root_;
};

// A key as messages show it. One that is long enough to be a pasted secret is withheld.
std::string printable_key(std::string_view key);

}  // namespace pssp::toml
