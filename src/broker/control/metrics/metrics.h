#pragma once

#include <optional>
#include <string>

#include "broker/control/context.h"

namespace pssp::control {

// Prometheus's text format (docs/monitoring.md), from the figures that the other threads last reported.
std::string render_metrics(const Context& context);

// Why clients should not be sent here, if so.
std::optional<std::string> why_not_ready(const Context& context);

}  // namespace pssp::control
