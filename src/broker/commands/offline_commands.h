#pragma once

#include <string>
#include <vector>

#include "broker/commands/profile_output.h"

// The commands that open the database. Each takes its lock, so none runs beside `serve`.
namespace pssp::commands {

struct OfflineOptions {
  std::string config_path;
  std::string client_id;
  bool json = false;
  bool password_from_stdin = false;
  ProfileOptions profile;
};

struct PrincipalOptions {
  std::string kind;
  std::string username;  // Empty: the client ID.
  std::vector<std::string> publish;
  std::vector<std::string> subscribe;
  std::vector<std::string> broadcast;
  std::vector<std::string> narrowable;
  std::vector<std::string> shared;  // GROUP=FILTER
};

// Who is running this command, for the audit trail.
std::string audit_actor();
// Loads the configuration, and warns if the broker's user could not open the files that this user creates.
config::Config load_for_database(const std::string& config_path);

void setup(const OfflineOptions& options);
void add_principal(const OfflineOptions& options, const PrincipalOptions& principal);
void list_principals(const OfflineOptions& options);
void show_principal(const OfflineOptions& options);
void rotate_principal(const OfflineOptions& options);
void delete_principal(const OfflineOptions& options);
void print_audit_trail(const OfflineOptions& options);

}  // namespace pssp::commands
