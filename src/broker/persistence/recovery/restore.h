#pragma once

#include <string>

#include "broker/persistence/recovery/leap.h"
#include "broker/persistence/recovery/source.h"
#include "broker/persistence/store/draft.h"

namespace pssp::recovery {

// Puts a copy of a verified file in the database's place. The caller holds the database's Lock.
class Restore {
 public:
  // Copies the file, and changes nothing else.
  Restore(Source& backup, std::string sqlite_path);

  struct Result {
    Leap leap;
    std::string kept_path;  // Where the database that was there is now; empty if there was none.
  };

  // The Source is closed by now, since it may be the database itself. `actor` is for the audit trail.
  Result finish(const std::string& actor);

 private:
  std::string set_aside(uint64_t unix_ms) const;

  std::string backup_path_;
  std::string sqlite_path_;
  store::Draft draft_;
};

}  // namespace pssp::recovery
