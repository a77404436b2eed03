// The one place that knows toml11, whose header is slow to compile and whose versions 3 and 4 differ.
#pragma once

#include <string>
#include <variant>

#include "common/toml/toml_document.h"

namespace pssp::toml {

struct SyntaxError {
  size_t line = 0;  // From 1, or 0 if toml11 names none.
  bool is_defined_twice = false;
};

// toml11 recurses without a limit, so the caller has bounded the nesting of `text`.
std::variant<TomlNode, SyntaxError> parse(const std::string& text);

}  // namespace pssp::toml
