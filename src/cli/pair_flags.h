#pragma once

// The command line of `pssp pair`. It is inline so that CLI11 is compiled once, in main.cpp.

#include <memory>

#include "cli/flags.h"
#include "common/base/failure.h"
#include "pairing/commands/commands.h"

namespace pssp::cli {

inline void add_pair_session_flags(CLI::App& command, pairing::commands::SessionOptions& options,
                                   const char* relay_help) {
  add_repeatable(command, "--relay", options.relays, "URL", relay_help);
  command.add_option("--relay-ca", options.relay_ca_file, "Certificates to trust for wss://")
      ->type_name("FILE");
  add_seconds(command, "--timeout", options.timeout_seconds, 1, 3600,
              "Seconds for the whole pairing (default 120)");
  add_seconds(command, "--step-timeout", options.step_timeout_seconds, 1, 3600,
              "Seconds for the payload, and for its receipt (default 30)");
  add_seconds(command, "--connect-timeout", options.connect_timeout_seconds, 1, 3600,
              "Seconds to reach a relay (default 10)");
}

inline void add_pair_send(CLI::App& pair) {
  struct Flags {
    pairing::commands::SendOptions options;
    std::optional<std::string> client_id;
    PrincipalFlags principal;
    ManagementFlags management;
    EndpointFlags endpoint;
  };
  const auto flags = std::make_shared<Flags>();
  pairing::commands::SendOptions& options = flags->options;
  CLI::App& send =
      *pair.add_subcommand("send", "Show a QR code, and send a secret to the device that scans it");
  send.add_option("--file", options.file_path, "Send this small file")->type_name("FILE");
  CLI::Option* provision =
      send.add_option("--provision", flags->client_id, "Create this principal, and send its profile")
          ->type_name("CLIENT_ID");
  add_pair_session_flags(send, options.session,
                         "A ws:// or wss:// relay that both devices reach; up to three");
  add_size(send, "--relay-message-bytes", options.relay_message_bytes, 512, 131072,
           "The relay's size limit (default 4096)");
  send.add_option("--png", options.png_path, "Write the QR code here until pairing ends")->type_name("FILE");
  send.add_flag_callback("--no-qr", [&options] { options.draw_qr_code = false; }, "Print only the URI");

  const size_t general_options = send.get_options().size();
  add_principal_flags(send, flags->principal);
  add_endpoint_flags(send, flags->endpoint);
  add_management_flags(send, flags->management);
  const std::vector<CLI::Option*> all = send.get_options();
  for (size_t i = general_options; i < all.size(); ++i) all[i]->needs(provision)->group("With --provision");
  provision->needs("--kind");
  CLI::Option* profile = send.get_option("--profile");
  profile->remove_needs(provision);
  profile->group("Options")->description("Send this profile; with --provision, only copy its data listener");

  send.callback([flags, &options, profile] {
    if (profile->count() != 0 && !flags->client_id) options.profile_path = flags->endpoint.profile;
    if (options.file_path.has_value() == (flags->client_id || options.profile_path)) {
      throw Failure("give exactly one of --profile, --file and --provision");
    }
    if (flags->client_id) {
      flags->principal.client_id = *flags->client_id;
      options.principal = {flags->management.resolve(), flags->principal.to_request(),
                           flags->endpoint.resolve()};
    }
    pairing::commands::send(options);
  });
}

inline void add_pair_receive(CLI::App& pair) {
  const auto options = std::make_shared<pairing::commands::ReceiveOptions>();
  CLI::App& receive = *pair.add_subcommand("receive", "Take the URI of a QR code, and store what is sent");
  receive.add_option("URI", options->uri, "nostrpair://...; read from standard input if left out");
  receive.add_option("-o,--output", options->output_path, "The file to create")
      ->type_name("FILE")
      ->required();
  add_pair_session_flags(receive, options->session, "Use this relay instead of those in the URI");
  receive.callback([options] { pairing::commands::receive(*options); });
}

inline void add_pair_commands(CLI::App& app) {
  CLI::App& pair = *app.add_subcommand("pair", "Move a profile or a small secret to a new device");
  pair.require_subcommand(1);
  add_pair_send(pair);
  add_pair_receive(pair);
}

}  // namespace pssp::cli
