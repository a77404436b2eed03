#include "broker/persistence/recovery/table_copy.h"

#include <vector>

#include "broker/persistence/store/checksum.h"

namespace pssp::recovery {
namespace {

struct PlainTable {
  std::string name;
  bool has_rowid;
  uint64_t columns;
  std::string reversed_key;  // For ORDER BY.
};

// In the order of their creation, which puts a table before those that refer to it.
std::vector<PlainTable> plain_tables(store::Database& output) {
  store::Query query = output.query(R"sql(
    SELECT name, NOT wr, ncol,
           (SELECT group_concat('"' || name || '" DESC')
            FROM (SELECT name FROM pragma_table_info(tables.name) WHERE pk ORDER BY pk))
    FROM sqlite_schema AS tables JOIN pragma_table_list USING (name, type)
    WHERE type = 'table' AND name NOT LIKE 'sqlite%' AND name NOT IN
      ('log', 'log_state', 'segments', 'postings', 'topics', 'topic_counters', 'cursors', 'layouts', 'tails',
       'log_key_copy', 'recent_marks')
    ORDER BY tables.rowid)sql");
  std::vector<PlainTable> tables;
  while (query.next())
    tables.push_back({query.text(0), query.integer(1) != 0, query.integer(2), query.text(3)});
  return tables;
}

void copy_table(Source& source, store::Database& output, const PlainTable& table, Findings& lost) {
  std::string parameters = "?";
  for (uint64_t i = 1; i < table.columns; ++i) parameters += ", ?";
  Statement insert(output, concat("INSERT INTO \"", table.name, "\" VALUES (", parameters, ')'));

  uint64_t refused = 0;
  const auto copy = [&](const Statement& row) {
    sqlite3_reset(insert.get());
    for (int i = 0; i < static_cast<int>(table.columns); ++i) {
      sqlite3_bind_value(insert.get(), i + 1, sqlite3_column_value(row.get(), table.has_rowid ? i + 1 : i));
    }
    const int result = insert.step();
    if (result == SQLITE_CONSTRAINT || result == SQLITE_MISMATCH) {
      ++refused;
    } else if (result != SQLITE_DONE) {
      throw Failure(concat("cannot write to ", printable(output.path()), ": ", sqlite3_errstr(result)));
    }
  };

  bool is_whole = true;
  if (table.has_rowid) {
    source.scan(table.name, "*", copy, [&] { is_whole = false; });
  } else {
    // There is no number to search by, so a break is approached from both ends.
    const std::string all = concat("SELECT * FROM \"", table.name, "\" NOT INDEXED");
    is_whole = source.read(all, copy);
    if (!is_whole) source.read(concat(all, " ORDER BY ", table.reversed_key), copy);
  }
  if (!is_whole) lost.add("table ", table.name, ": the rows on its broken pages");
  if (refused > 0)
    lost.add("table ", table.name, ": ", refused, " rows that are damaged or belong to lost ones");
}

// A table that the source's schema lacks has no rows to read.
void drop_damaged_blobs(store::Database& output, const BlobTable& table, Findings& lost) {
  std::vector<int64_t> damaged;
  for (Statement row(output, concat("SELECT rowid, ", table.key, ", ", table.blob, " FROM ", table.name));
       row.step() == SQLITE_ROW;) {
    if (BlobTable::is_sound(row, 1, 2)) continue;
    damaged.push_back(static_cast<int64_t>(row.integer(0)));
    lost.add("table ", table.name, ": the row of ", printable(row.bytes(1)));
  }
  for (const int64_t rowid : damaged)
    output.execute(concat("DELETE FROM ", table.name, " WHERE rowid = ", rowid));
}

}  // namespace

// A key that is text seeds the checksum by its hash.
bool BlobTable::is_sound(const Statement& row, int key_at, int blob_at) {
  const bool is_text = sqlite3_column_type(row.get(), key_at) == SQLITE_TEXT;
  const uint64_t key = is_text ? store::checksum(row.bytes(key_at), 0) : row.integer(key_at);
  return store::open_blob(row.bytes(blob_at), key).has_value();
}

void copy_plain_tables(Source& source, store::Database& output, Findings& lost) {
  store::Transaction transaction(output);
  for (const PlainTable& table : plain_tables(output)) copy_table(source, output, table, lost);
  for (const BlobTable& table : kBlobTables) drop_damaged_blobs(output, table, lost);
  // So that no new principal or cursor takes the ID of a lost one.
  source.read("SELECT name, seq FROM sqlite_sequence", [&](const Statement& row) {
    if (output.run("UPDATE sqlite_sequence SET seq = max(seq, ?) WHERE name = ?", row.integer(1),
                   row.bytes(0)) == 0) {
      output.run("INSERT INTO sqlite_sequence VALUES (?, ?)", row.bytes(0), row.integer(1));
    }
  });
  transaction.commit();
}

}  // namespace pssp::recovery
