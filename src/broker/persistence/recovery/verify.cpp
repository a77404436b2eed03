#include "broker/persistence/recovery/verify.h"

#include <algorithm>

#include "broker/persistence/recovery/cursor_walk.h"
#include "broker/persistence/recovery/erasure_history.h"
#include "broker/persistence/recovery/table_copy.h"
#include "broker/persistence/store/checksum.h"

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

void check_marks(Source& source, Findings& findings) {
  source.read("SELECT id, data FROM recent_marks", [&](const Statement& row) {
    if (!store::open_blob(row.bytes(1), row.integer(0)))
      findings.add("the producers' marks fail their checksum");
  });
}

void check_blobs(Source& source, Findings& findings) {
  for (const BlobTable& table : kBlobTables) {
    source.read(concat("SELECT ", table.key, ", ", table.blob, " FROM ", table.name),
                [&](const Statement& row) {
                  if (!BlobTable::is_sound(row, 0, 1))
                    findings.add(table.name, ": ", printable(row.bytes(0)), " fails its checksum");
                });
  }
}

}  // namespace

Verdict verify(Source& source) {
  Verdict verdict;
  check_structure(source, verdict.damage);
  if (!source.has_log()) return verdict;
  Catalog catalog(source, verdict.damage);
  CursorWalk cursors(source, catalog, verdict.damage);
  LogWalk log(source, catalog, verdict.damage, [](const store::Row&, bool) {});
  cursors.check_against(log);
  check_marks(source, verdict.damage);
  check_blobs(source, verdict.damage);
  read_erasures(source, verdict.damage);
  verdict.messages = log.messages();
  for (const auto& [offset, copy] : cursors.copies().messages()) verdict.messages += copy.sound_copy ? 1 : 0;
  verdict.topics =
      catalog.topic_names.size() - std::count(catalog.topic_names.begin(), catalog.topic_names.end(), "");
  verdict.cursors = cursors.cursors().size();
  return verdict;
}

}  // namespace pssp::recovery
