#pragma once

#include <string>

#include "broker/persistence/recovery/rebuild.h"
#include "broker/persistence/store/draft.h"

namespace pssp::recovery {

// Puts a database that is built from a verified source in the place of another, or of the file that a
// symbolic link there leads to. The caller holds the database's Lock.
class Restore {
 public:
  // Builds the database beside that place, and changes nothing else. `actor` is for the audit trail.
  Restore(Source& backup, const std::string& sqlite_path, const std::string& actor);

  const Leap& leap() const { return leap_; }
  size_t repeated_erasures() const { return repeated_erasures_; }
  // False if there is a database in that place whose erasures cannot all be read.
  bool knows_all_erasures() const { return knows_all_erasures_; }

  // The Source is closed by now, since it may be the database itself. Returns where the database that was
  // there is now; empty if there was none.
  std::string finish();

 private:
  std::string set_aside() const;

  std::string path_;
  store::Draft draft_;
  Leap leap_;
  size_t repeated_erasures_ = 0;
  bool knows_all_erasures_ = true;
};

}  // namespace pssp::recovery
