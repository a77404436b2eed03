#include "broker/persistence/recovery/verify.h"

#include <algorithm>

#include "broker/persistence/recovery/cursor_walk.h"

namespace pssp::recovery {
namespace {

void check_structure(Source& source, Findings& findings) {
  // One result may have many lines, under a heading in asterisks.
  const auto report_lines = [&](const Statement& row) {
    for (std::string_view rest = row.bytes(0); !rest.empty();) {
      const std::string_view line = rest.substr(0, rest.find('\n'));
      rest.remove_prefix(std::min(rest.size(), line.size() + 1));
      if (line != "ok" && !line.starts_with("***")) findings.add("SQLite: ", printable(line));
    }
  };
  const auto report_orphan = [&](const Statement& row) {
    findings.add(printable(row.bytes(0)), ": a row refers to a missing one in ", printable(row.bytes(2)));
  };
  if (!source.read("PRAGMA integrity_check(20)", report_lines) ||
      !source.read("PRAGMA foreign_key_check", report_orphan)) {
    findings.add("SQLite: a broken page stopped its check");
  }
}

}  // namespace

Verdict verify(Source& source) {
  Verdict verdict;
  check_structure(source, verdict.damage);
  if (!source.has_log()) return verdict;
  LogWalk log(source, verdict.damage, [](const store::Row&) {});
  const CursorWalk cursors(source, log, verdict.damage, [](store::CursorId, const store::Record&) {});
  verdict.messages = log.messages();
  verdict.topics = log.topic_names().size();
  verdict.cursors = cursors.cursors().size();
  return verdict;
}

}  // namespace pssp::recovery
