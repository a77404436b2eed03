#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "broker/auth/principal.h"
#include "broker/config/config.h"
#include "broker/persistence/store/lock.h"

namespace pssp::persistence {

// The database, for commands that run while the broker does not. It holds the lock while it lives, and
// changes go through the broker's own code, so they are audited and keep the cursors right. Everything throws
// Failure.
class OfflineStore {
 public:
  // Creates the database with its first administrator: all of it or nothing, and never over an existing file.
  static void create(const config::Config& config, const auth::PrincipalSpec& administrator,
                     const std::string& password_hash, const std::string& actor);

  // `actor` is for the audit trail.
  OfflineStore(const config::Config& config, std::string actor);
  ~OfflineStore();

  // Fails if the client ID is taken or `spec` is invalid.
  void add(const auth::PrincipalSpec& spec, const std::string& password_hash);
  // These two return false if there is no such principal.
  bool rotate(const std::string& client_id, const std::string& password_hash);
  bool remove(const std::string& client_id);

  std::optional<auth::Principal> find(const std::string& client_id);
  // By client ID.
  void for_each_principal(const std::function<void(const auth::Principal&)>& visit);
  // Oldest first, as {id, at, actor, action, target, outcome, detail}.
  void for_each_audit_entry(const std::function<void(const json::Object&)>& visit);

 private:
  struct LoneEngine;

  template <typename Change>
  auto guarded(Change change);

  store::Lock lock_;
  std::unique_ptr<LoneEngine> lone_;
  std::string actor_;
  bool has_failed_ = false;
};

}  // namespace pssp::persistence
