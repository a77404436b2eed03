// These must give the same lines and texts with toml11 3 and 4.
#include "common/toml/table.h"

#include <doctest/doctest.h>

#include <fstream>
#include <functional>

#include "common/base/failure.h"
#include "unit/support/files.h"

namespace pssp::toml {
namespace {

// The message from its line number on, or "accepted".
std::string refusal(
    const std::string& text, const std::function<void(const Table&)>& read = [](const Table&) {}) {
  const test::TemporaryDirectory folder;
  const std::string path = folder.file("t.toml");
  std::ofstream(path) << text;
  try {
    const TomlDocument document(path);
    read(Table(document));
    return "accepted";
  } catch (const Failure& failure) {
    return std::string(failure.what()).substr(path.size() + 1);
  }
}

void check_refused(const std::string& text, const std::string& start) {
  INFO(text);
  CHECK(refusal(text).substr(0, start.size()) == start);
}

TEST_CASE("a syntax error names its line") {
  check_refused("\na = x\nb = y", "2: a: not valid TOML");
  check_refused("\na = \"x\nb = 1", "2: a: not valid TOML");
  check_refused("\na = \"\"\"x\nb = 1\n\n", "2: a: not valid TOML");
  check_refused("\na = [1,\nx,\n3]", "3: not valid TOML");
  check_refused("\n[t\nb = 1", "2: not valid TOML");
  check_refused("\na = {b = 1,}", "2: a: not valid TOML");
}

TEST_CASE("what is defined twice is refused at its second place") {
  check_refused("\na = 1\n\na = 2", "4: a: this key or table is defined twice");
  for (const char* text : {"\n[t]\na = 1\n[t]", "\n[t]\n\n[[t]]", "\n[[t]]\n\n[t]", "\nt = 1\n\n[t]"}) {
    check_refused(text, "4: this key or table is defined twice");
  }
}

TEST_CASE("a backslash that is no escape gets its remedy") {
  for (const char* value : {R"("C:\data")", R"("C:\Users")", R"("\u12")", R"(["a", "\e"])", R"("a\)"}) {
    check_refused(std::string("\na = ") + value, "2: a: a backslash starts an escape");
  }
  check_refused("a = \"\"\"\n\n\\q\"\"\"", "3: a backslash starts an escape");
  CHECK(refusal(R"(a = ['C:\data', "C:\\data\t\"", "\u00e9\u00E9\U0001F600"] # \q)") == "accepted");
  CHECK(refusal("a = \"\"\"one \\\r\n  line\"\"\"") == "accepted");
}

TEST_CASE("values keep their lines and their order, with a byte order mark and CRLF too") {
  const std::string text = "\ufeffz = 1\r\n\r\ny = [\r\n1,\r\n99]\r\n[[t]]\r\n[[t]]\r\n";
  CHECK(refusal(text, [](const Table& root) { root.allow_only({"t"}); }).starts_with("1: z: unknown key"));
  CHECK(refusal(text, [](const Table& root) { root.integers("y", 0, 9); }) ==
        "5: y: entry 2 must be from 0 to 9");
  CHECK(refusal(text, [](const Table& root) { root.tables("t").at(1).string("k"); }) ==
        "7: t.k: is required; add it");
}

TEST_CASE("a number is whole or a fraction, and within its range") {
  const auto is = [](std::optional<double> expected) {
    return [expected](const Table& root) { CHECK(root.number("a", 0.001, 1e9) == expected); };
  };
  CHECK(refusal("a = 0.5", is(0.5)) == "accepted");
  CHECK(refusal("a = 1_000", is(1000)) == "accepted");
  CHECK(refusal("", is(std::nullopt)) == "accepted");
  CHECK(refusal("a = '1'", is(1)) == "1: a: must be a number, not text in quotes");
  for (const std::string value : {"0", "-1.5", "nan", "inf", "1e999", "-1e999", "99999999999999999999999"}) {
    CHECK(refusal("a = " + value, is(1)) == "1: a: must be from 0.001 to 1000000000");
  }
}

}  // namespace
}  // namespace pssp::toml
