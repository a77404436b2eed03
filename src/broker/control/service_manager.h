#pragma once

#include <string_view>

namespace pssp::control {

// Sends lines such as "READY=1" to systemd, as sd_notify(3) specifies. Without NOTIFY_SOCKET it does nothing.
void notify_service_manager(std::string_view state);

}  // namespace pssp::control
