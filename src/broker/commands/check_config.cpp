#include "broker/commands/check_config.h"

#include <array>
#include <charconv>

#include "broker/commands/input.h"
#include "broker/config/cpus.h"
#include "broker/config/keys.h"
#include "common/base/text.h"
#include "common/console/console.h"
#include "common/io/event_loop.h"

namespace pssp::commands {
namespace {

using config::pin_of;

std::string describe_listener(const config::Listener& listener) {
  std::string text = concat(listener.bind.to_string(), ", ", config::to_string(listener.security));
  if (listener.security == config::Security::aes_only) text += ", pin " + pin_of(listener.static_private_key);
  if (listener.next_static_private_key) text += ", next pin " + pin_of(*listener.next_static_private_key);
  return text;
}

std::string describe_threads(const config::ThreadPlan& plan) {
  std::vector<int> pins;
  for (const std::optional<int>& core : plan.network_cores) {
    if (core) pins.push_back(*core);
  }
  return concat(plan.network_cores.size(), " network (",
                pins.empty() ? "unpinned" : "on CPU " + config::format_cpu_list(pins), "), ",
                plan.hash_workers, " hashing");
}

std::string describe_rate(double per_second, std::string_view unit) {
  std::array<char, 64> text{};
  char* end = std::to_chars(text.begin(), text.end(), per_second, std::chars_format::fixed).ptr;
  return concat(std::string_view(text.begin(), end), ' ', unit, "/s, ");
}

std::string describe_rate_rule(const config::RateRule& rule) {
  std::vector<std::string> kinds;
  kinds.reserve(rule.kinds.size());
  for (const auth::Kind kind : rule.kinds) kinds.emplace_back(auth::to_string(kind));
  std::string text = kinds.empty() ? "any principal" : console::join(kinds, " or ");
  if (!rule.client_id_patterns.empty())
    text += " named " + printable(console::join(rule.client_id_patterns, " or "));
  if (!rule.messages_per_second && !rule.bytes_per_second) return text + ": no limit";
  text += ": ";
  if (rule.messages_per_second) text += describe_rate(*rule.messages_per_second, "messages");
  if (rule.bytes_per_second) text += describe_rate(*rule.bytes_per_second, "bytes");
  return concat(text, "burst ", rule.burst.count(), " s");
}

}  // namespace

void check_config(const std::string& config_path) {
  const config::Config config = load_config(config_path);
  config::ThreadPlan plan;
  try {
    plan = config::plan_threads(config.runtime);
  } catch (const Failure& failure) {
    throw Failure(concat(printable(config_path), ": ", failure.what()));
  }
  if (config.runtime.io == config::IoBackend::io_uring) {
    if (const auto obstacle = io::why_io_uring_is_unusable()) {
      throw Failure(concat(printable(config_path), ": runtime.io: ", *obstacle));
    }
  }
  console::print(concat(printable(config_path), " is valid"));
  for (const config::Listener& listener : config.listeners)
    console::print("listener    " + describe_listener(listener));
  if (const auto& management = config.management) {
    console::print(concat("management  ", management->bind.to_string(), ", pin ",
                          pin_of(management->static_private_key),
                          ", services: ", management->allowed_services.size()));
  }
  if (config.metrics_bind) console::print("metrics     " + config.metrics_bind->to_string());
  for (const config::RateRule& rule : config.rate_limits)
    console::print("rate limit  " + describe_rate_rule(rule));
  console::print("database    " + printable(config.storage.sqlite_path));
  console::print("threads     " + describe_threads(plan));
}

}  // namespace pssp::commands
