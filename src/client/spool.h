#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

struct sqlite3;
struct sqlite3_stmt;

namespace pssp::client {

std::string random_producer_id();

// The spool's file: a SQLite database in the format of docs/spool.md, which the Python client shares.
// For one thread at a time. Every function throws pssp::Error.
class Spool {
 public:
  // Counted for each message, so that empty ones fill the spool too.
  static constexpr size_t kMessageOverheadBytes = 64;

  struct Progress {
    std::string producer_id;
    uint64_t last_id = 0;
    uint64_t sent_through = 0;  // No higher ID has been given to the broker.

    bool operator==(const Progress&) const = default;
  };

  struct Row {
    uint64_t publish_id = 0;
    uint64_t spooled_unix_ms = 0;
    uint32_t expiry_seconds = 0;
    bool has_headers = false;
    std::string content;  // As wire::Content::encoded.
    bool retain = false;

    size_t counted_bytes() const { return content.size() + kMessageOverheadBytes; }
  };

  struct Totals {
    uint64_t messages = 0;
    uint64_t counted_bytes = 0;
  };

  // Creates the folder and the file if need be, and keeps every other client out until it is destroyed.
  explicit Spool(std::string directory);

  Progress read_progress();
  Totals read_totals();
  // The messages with IDs in (after_id, through_id], up to the first that reaches `max_bytes`.
  std::vector<Row> read(uint64_t after_id, uint64_t through_id, size_t max_bytes);
  // Returns once all of it is on disk.
  void commit(std::span<const Row> rows, const Progress& progress, uint64_t delete_through_id);

 private:
  struct Closer {
    void operator()(sqlite3* database) const;
    void operator()(sqlite3_stmt* statement) const;
  };
  using Statement = std::unique_ptr<sqlite3_stmt, Closer>;

  void open();
  void allow_flags();
  void execute(const std::string& sql);
  Statement prepare(const std::string& sql);
  Statement query_one_row(const std::string& sql);
  // True if there is a row. Otherwise the statement is ready to run again.
  bool step(const Statement& statement);
  [[noreturn]] void fail(std::string_view problem) const;
  [[noreturn]] void fail_with_sqlite_error() const;

  std::string directory_;
  bool has_flags_ = false;  // The file has the format that can mark a message as retained.
  std::unique_ptr<sqlite3, Closer> database_;
  Statement insert_;
  Statement delete_;
  Statement update_;
  Statement select_;
};

}  // namespace pssp::client
