#pragma once

#include <CLI/CLI.hpp>

#include "cli/arguments.h"
#include "cli/provision.h"
#include "common/base/text.h"
#include "common/base/units.h"

// Groups of flags that several commands take. Only main.cpp includes this, since CLI11 is slow to compile.
namespace pssp::cli {

// A flag that may be repeated, with one value each time.
inline CLI::Option* add_repeatable(CLI::App& command, const char* name, std::vector<std::string>& values,
                                   const char* value_name, const char* description) {
  return command.add_option(name, values, description)->allow_extra_args(false)->type_name(value_name);
}

// `other_forms` ends the error's text.
inline uint64_t number_in_range(std::string_view name, std::optional<uint64_t> number, uint64_t min,
                                uint64_t max, std::string_view other_forms = {}) {
  if (number && *number >= min && *number <= max) return *number;
  throw CLI::ValidationError(concat(name, " must be a number from ", min, " to ", max, other_forms));
}

// CLI11 by itself reads 010 as octal, and lets -1 wrap around.
template <typename Number>
CLI::Option* add_number(CLI::App& command, const char* name, Number& value, uint64_t min, uint64_t max,
                        const char* description) {
  const auto read = [&value, name, min, max](const std::string& text) {
    value = static_cast<Number>(number_in_range(name, parse_unsigned(text), min, max));
  };
  return command.add_option_function<std::string>(name, read, description)->type_name("N");
}

// A number of bytes, or a size such as 10GiB.
template <typename Number>
CLI::Option* add_size(CLI::App& command, const char* name, Number& bytes, uint64_t min, uint64_t max,
                      const char* description) {
  const auto read = [&bytes, name, min, max](const std::string& text) {
    const std::optional<uint64_t> plain = parse_unsigned(text);
    bytes = static_cast<Number>(
        number_in_range(name, plain ? plain : parse_size(text), min, max, concat(" bytes, or ", kSizeRule)));
  };
  return command.add_option_function<std::string>(name, read, description)->type_name("SIZE");
}

// A number of `Unit`, which is seconds or milliseconds, or a time such as 1h that is a whole number of them.
template <typename Unit, typename Number>
CLI::Option* add_duration(CLI::App& command, const char* name, Number& units, uint64_t min, uint64_t max,
                          const char* description) {
  const auto read = [&units, name, min, max](const std::string& text) {
    std::optional<uint64_t> number = parse_unsigned(text);
    const std::optional<std::chrono::microseconds> length = parse_duration(text);
    if (length && (*length % Unit(1)).count() == 0) number = *length / Unit(1);
    const char* unit = std::is_same_v<Unit, std::chrono::seconds> ? "seconds" : "milliseconds";
    units = static_cast<Number>(
        number_in_range(name, number, min, max, concat(" whole ", unit, ", or ", kDurationRule)));
  };
  return command.add_option_function<std::string>(name, read, description)->type_name("TIME");
}

template <typename Number>
CLI::Option* add_seconds(CLI::App& command, const char* name, Number& seconds, uint64_t min, uint64_t max,
                         const char* description) {
  return add_duration<std::chrono::seconds>(command, name, seconds, min, max, description);
}

// `take` gets Unix milliseconds.
inline void add_past_time(CLI::App& command, const char* name, std::function<void(uint64_t)> take,
                          const char* description) {
  const auto read = [take = std::move(take)](const std::string& text) {
    take(parse_time(text, Tense::past));
  };
  command.add_option_function<std::string>(name, read, description)->type_name("TIME");
}

// An empty value, as from a variable that is not set, would otherwise pass for no flag at all.
inline CLI::Option* add_text(CLI::App& command, const char* name, std::string& value, const char* value_name,
                             const char* description) {
  return command.add_option(name, value, description)
      ->type_name(value_name)
      ->check([](const std::string& text) { return text.empty() ? "the value is empty" : ""; });
}

inline void add_management_flags(CLI::App& command, ManagementFlags& flags) {
  const auto in_group = [](CLI::Option* option) {
    option->group("Management (default: the PSSP_MANAGEMENT_ variables)");
  };
  in_group(command.add_option("--host", flags.host, "The management listener's host"));
  in_group(add_number(command, "--port", flags.port, 1, UINT16_MAX, "Its port"));
  in_group(command.add_option("--service-id", flags.service_id, "This service's ID"));
  in_group(
      command.add_option("--private-key-file", flags.private_key_file, "Its Ed25519 key")->type_name("FILE"));
  in_group(
      add_repeatable(command, "--broker-public-key", flags.pins, "KEY", "The management listener's pin"));
  in_group(add_duration<std::chrono::milliseconds>(command, "--timeout-ms", flags.timeout_ms, 1, 86'400'000,
                                                   "For each request"));
}

inline void add_kind_flag(CLI::App& command, std::string& kind, const char* description) {
  command.add_option("--kind", kind, description)->check(CLI::IsMember({"device", "worker", "service"}));
}

inline void add_grant_flags(CLI::App& command, GrantFlags& flags) {
  add_repeatable(command, "--broadcast", flags.broadcast, "FILTER", "Grant its own copy of every message");
  add_repeatable(command, "--narrowable", flags.narrowable, "FILTER",
                 "The same, also for any filter within it");
  add_repeatable(command, "--shared", flags.shared, "GROUP=FILTER", "Grant a share of a group's messages");
  add_text(command, "--not-before", flags.not_before, "TIME",
           "These grants reach nothing stored earlier: now, or a UTC time");
}

inline void add_principal_flags(CLI::App& command, PrincipalFlags& flags) {
  add_kind_flag(command, flags.kind, "What it is");
  command.add_option("--username", flags.username, "Default: the client ID");
  add_repeatable(command, "--publish", flags.publish, "FILTER", "Allow publishing there");
  add_repeatable(command, "--subscribe", flags.subscribe, "FILTER",
                 "Allow subscribing there; also a broadcast grant, unless a grant is given");
  add_grant_flags(command, flags);
  add_text(command, "--expires", flags.expires, "TIME", "Delete it at this UTC time, or after so long");
}

inline void add_endpoint_flags(CLI::App& command, EndpointFlags& flags) {
  const char* group = "The data listener of the new profile";
  CLI::Option* address = command.add_option("--address", flags.address, "HOST:PORT")->group(group);
  const auto describes_address = [&](CLI::Option* option) { option->group(group)->needs(address); };
  describes_address(command.add_option("--security", flags.security, "Default: aes-only")
                        ->check(CLI::IsMember({"aes-only", "tls", "plaintext"})));
  describes_address(add_repeatable(command, "--pin", flags.pins, "KEY", "Its public key (aes-only)"));
  describes_address(
      command.add_option("--ca-file", flags.ca_file, "The roots to trust (tls)")->type_name("FILE"));
  describes_address(command.add_option("--server-name", flags.server_name, "The certificate's name (tls)"));
  command.add_option("--profile", flags.profile, "Copy all that from this profile (default: PSSP_PROFILE)")
      ->type_name("FILE")
      ->group(group)
      ->excludes(address);
}

// Returns --profile-out.
inline CLI::Option* add_credential_flags(CLI::App& command, CredentialFlags& flags) {
  CLI::Option* profile_out =
      command.add_option("--profile-out", flags.profile_out, "Write its profile")->type_name("FILE");
  command.add_flag("--mqtt", flags.mqtt, "Print the login for an MQTT client")->excludes(profile_out);
  add_endpoint_flags(command, flags.endpoint);
  return profile_out;
}

}  // namespace pssp::cli
