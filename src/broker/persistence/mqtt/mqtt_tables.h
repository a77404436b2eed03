#pragma once

#include <functional>

#include "broker/auth/principal.h"
#include "broker/messages/mqtt_login.h"
#include "broker/persistence/mqtt/mqtt_session.h"
#include "broker/persistence/store/database.h"

namespace pssp::persistence {

struct SavedWill {
  int64_t id = 0;
  int64_t principal = 0;
  std::string client_identifier;
  uint64_t origin = 0;
  uint64_t credentials = 0;  // See credentials_of().
  messages::Will message;
};

// Tells one password of a principal from the next. A will is published only while the password that it was
// left with is in force, so a rotation revokes it wherever it waits, in the rotation's own transaction.
uint64_t credentials_of(const auth::Principal& principal);

// The lasting MQTT sessions and the wills, as SQLite has them. They go with their principal, and writing one
// whose principal has gone does nothing.
class MqttTables {
 public:
  using SessionVisitor =
      std::function<void(int64_t principal, std::string client_identifier, MqttSession::State)>;

  explicit MqttTables(store::Database& database) : database_(database) {}

  // Both return the IDs of the rows that are damaged, and which they have left out.
  // A session that was saved before the offset `restored_at` comes from a backup. It forgets its client's
  // packet IDs, which may have been released since, and would then swallow new messages.
  std::vector<int64_t> for_each_session(store::Offset restored_at, const SessionVisitor& visit);
  std::vector<int64_t> for_each_will(const std::function<void(SavedWill)>& visit);
  // The highest that were ever written.
  int64_t last_session_id();
  int64_t last_will_id();

  // ---- Inside a transaction

  // The packet IDs of publishes from `log_end` on are left to their commits' notes, since one that was saved
  // without its message would swallow the client's resend. Returns the bytes written.
  size_t write(const MqttSession& session, store::Offset log_end);
  size_t write(const SavedWill& will);
  void erase_session(int64_t id);
  void erase_will(int64_t id);

 private:
  store::Database& database_;
};

}  // namespace pssp::persistence
