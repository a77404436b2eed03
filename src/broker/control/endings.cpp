#include "broker/control/endings.h"

#include "broker/messages/control_link.h"
#include "common/wire/error.h"

namespace pssp::control {
namespace {

log::Level level_for(std::string_view reason) {
  namespace code = wire::code;
  if (reason == messages::reason::kDisconnect || reason == code::kShuttingDown) return log::Level::debug;
  for (const std::string_view routine :
       {messages::reason::kConnectionLost, code::kKeepaliveTimeout, code::kProducerTakenOver,
        code::kCredentialsChanged, code::kPermissionsChanged, code::kClosedByOperator}) {
    if (reason == routine) return log::Level::info;
  }
  return log::Level::warning;
}

}  // namespace

Endings::Endings() {
  // Prometheus sees no increase in a series that starts above zero, so those that alerts use exist at once.
  tallies_.try_emplace({stage::kLogin, std::string(wire::code::kAuthenticationFailed)});
  tallies_.try_emplace({stage::kLogin, std::string(wire::code::kServerBusy)});
  tallies_.try_emplace({stage::kManagement, std::string(wire::code::kManagementAuthenticationFailed)});
}

void Endings::record(Instant now, std::string_view stage, std::string_view reason, std::string_view detail,
                     const json::Object& who) {
  Tally& tally = tallies_[{stage, std::string(reason)}];
  ++tally.count;
  const log::Level level = level_for(reason);
  if (!log::enabled(level)) return;
  json::Object fields{{"stage", stage}, {"reason", reason}};
  for (const json::Object::Member& member : who.members()) fields.set(member.first, member.second);
  if (!detail.empty()) fields.set("detail", detail);
  tally.log.write(now, level, "connection ended", std::move(fields));
}

}  // namespace pssp::control
