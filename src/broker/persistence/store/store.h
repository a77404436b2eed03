#pragma once

#include <functional>
#include <memory>
#include <string>

#include "broker/persistence/store/audit_trail.h"
#include "broker/persistence/store/compactor.h"
#include "broker/persistence/store/cursor_table.h"
#include "broker/persistence/store/lifetimes.h"
#include "broker/persistence/store/principal_table.h"

namespace pssp::store {

// An open database, its log's folder and all their parts. The caller holds the Lock.
class Store {
 public:
  // Writes the schema into an empty file. The folder is made when the broker first serves.
  static void initialize(const std::string& path, const Options& options);

  // Checks, migrates and recovers it.
  Store(const std::string& path, const Options& given);

  // Orders the erasure of what was stored on the topics of `filters`, which are valid, before the given time
  // or else so far. Once the transaction has committed, nothing of that is delivered. It lives on the reserve
  // when the disk is full. The caller has asked erasures.has_room(). Returns the erasure's ID.
  uint64_t erase(Transaction& transaction, std::vector<std::string> filters,
                 std::optional<uint64_t> before_unix_ms, std::string_view actor, Now now);

  // Stands still until everything so far is durable and is_over() holds, which the disk has to bring about.
  void wait_until(const std::function<bool()>& is_over);
  // The same until the disk has done all that it was given, and that follows from it.
  void wait_until_idle();

  const Options options;
  Database database;

 private:
  std::unique_ptr<Disk> system_disk_;

 public:
  Disk& disk;
  Committer committer{database, disk};
  LogFiles files{database, disk, committer, options};
  Log log{database, files, options};
  RowCache rows{log, disk, committer.key(), options.row_cache_bytes};
  ProducerMarks marks{database, committer};
  NoteFiler notes{database, committer, log.topics(), marks};
  ErasureTable erasures{database};
  Lifetimes lifetimes{log, erasures};
  LogWriter writer{{disk, committer, files, log, rows, marks, notes, erasures}, options};
  Compactor compactor{disk, committer, files, log, rows, options};
  CursorTable cursors{database};
  PrincipalTable principals{database};
  AuditTrail audit{database};
};

}  // namespace pssp::store
