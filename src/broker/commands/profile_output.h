#pragma once

#include <optional>
#include <string>

#include "broker/auth/principal.h"
#include "broker/config/config.h"
#include "common/base/file.h"

namespace pssp::commands {

struct ProfileOptions {
  std::string path;  // Empty: no profile.
  // The listener's place among the [[listeners]], from 1. By default, the first that speaks PSSP.
  std::optional<size_t> listener;
  std::string ca_file;
};

// A client's profile. It is written beside its place before the database changes, so that a path that cannot
// be written changes nothing, and moves into place afterwards.
class ProfileOutput {
 public:
  // IfExists::replace replaces only a profile of the same client.
  ProfileOutput(const config::Config& config, const ProfileOptions& options,
                const auth::PrincipalSpec& principal, const std::string& password, IfExists if_exists);
  ProfileOutput(const ProfileOutput&) = delete;
  ProfileOutput& operator=(const ProfileOutput&) = delete;
  ~ProfileOutput();

  void publish();

 private:
  std::string path_;
  std::string staged_path_;  // Empty unless that file is ours to remove.
};

}  // namespace pssp::commands
