#pragma once

#include <string>

namespace pssp::store {

// A database file under construction, beside the name that it is meant to have. It gets that name whole or
// not at all, and never takes it from an existing file. The caller holds the Lock of that name.
class Draft {
 public:
  // Creates an empty file with mode 0600. Throws a Failure if `final_path` exists.
  explicit Draft(std::string final_path);
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft();

  const std::string& path() const { return path_; }

  // The file is synced and closed, and needs nothing from its WAL or from a log's folder.
  void publish();

 private:
  void remove_files() const;

  std::string final_path_;
  std::string path_;
};

}  // namespace pssp::store
