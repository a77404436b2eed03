#pragma once

#include <set>
#include <span>
#include <string>

#include "common/base/file.h"
#include "pssp/management.h"

namespace pssp::cli {

// Where `pssp admin import` keeps the passwords: JSON Lines if the name ends in .jsonl, and otherwise CSV.
// It only grows, and is also the record of how far an import has come. Every function throws a Failure.
//
// A principal is *in doubt* from before it is requested until its password is on disk. Those are listed in
// a second file, so that the next run can tell them from principals whose password somebody else holds.
class PasswordFile {
 public:
  // Creates it with mode 0600, or continues it. Other imports are kept out until it is destroyed.
  explicit PasswordFile(std::string path);

  bool has(const std::string& client_id) const { return saved_.contains(client_id); }
  bool is_in_doubt(const std::string& client_id) const { return in_doubt_.contains(client_id); }

  // The first two take effect on disk with save_doubts().
  void doubt(const std::string& client_id) { in_doubt_.insert(client_id); }
  void clear_doubt(const std::string& client_id) { in_doubt_.erase(client_id); }
  void save_doubts() const;

  // Returns once they are on disk, which ends the doubt about them.
  void append(std::span<const ProvisionResult> results);

 private:
  void open_privately();
  void read_saved(std::string_view text);
  void read_doubts();
  void write_synced(std::string_view text) const;

  const std::string path_;
  const std::string doubts_path_;
  const bool is_json_;
  UniqueFd file_;
  std::set<std::string> saved_;
  std::set<std::string> in_doubt_;
};

}  // namespace pssp::cli
