#pragma once

#include <CLI/CLI.hpp>

#include "cli/provision.h"
#include "common/base/text.h"

// Groups of flags that several commands take. Only main.cpp includes this, since CLI11 is slow to compile.
namespace pssp::cli {

// A flag that may be repeated, with one value each time.
inline CLI::Option* add_repeatable(CLI::App& command, const char* name, std::vector<std::string>& values,
                                   const char* value_name, const char* description) {
  return command.add_option(name, values, description)->allow_extra_args(false)->type_name(value_name);
}

// CLI11 by itself reads 010 as octal, and lets -1 wrap around.
template <typename Number>
CLI::Option* add_number(CLI::App& command, const char* name, Number& value, uint64_t min, uint64_t max,
                        const char* description) {
  const auto read = [&value, name, min, max](const std::string& text) {
    const std::optional<uint64_t> number = parse_unsigned(text);
    if (!number || *number < min || *number > max) {
      throw CLI::ValidationError(concat(name, " must be a number from ", min, " to ", max));
    }
    value = static_cast<Number>(*number);
  };
  return command.add_option_function<std::string>(name, read, description)->type_name("N");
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
  in_group(add_number(command, "--timeout-ms", flags.timeout_ms, 1, 86'400'000, "For each request"));
}

inline void add_principal_flags(CLI::App& command, PrincipalFlags& flags) {
  command.add_option("--kind", flags.kind, "What it is")
      ->check(CLI::IsMember({"device", "worker", "service"}));
  command.add_option("--username", flags.username, "Default: the client ID");
  add_repeatable(command, "--publish", flags.publish, "FILTER", "Allow publishing there");
  add_repeatable(command, "--subscribe", flags.subscribe, "FILTER",
                 "Allow subscribing there; also a broadcast grant, unless --broadcast or --shared is given");
  add_repeatable(command, "--broadcast", flags.broadcast, "FILTER", "Grant its own copy of every message");
  add_repeatable(command, "--shared", flags.shared, "GROUP=FILTER", "Grant a share of a group's messages");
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

}  // namespace pssp::cli
