#include <CLI/CLI.hpp>

#include "broker/commands/check_config.h"
#include "broker/commands/doctor.h"
#include "broker/commands/init.h"
#include "broker/commands/key_commands.h"
#include "broker/commands/offline_commands.h"
#include "broker/commands/recovery_commands.h"
#include "broker/serve.h"
#include "common/base/text.h"
#include "common/console/console.h"

namespace pssp::commands {
namespace {

constexpr int kUsageStatus = 2;

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "pssp-broker " PSSP_VERSION);
    app_.require_subcommand(0, 1);
    add_start_commands();
    add_principal_commands();
    add_inspection_commands();
    add_recovery_commands();
    add_key_commands();
  }

  // Parsing runs the command.
  int run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& request) {
      return app_.exit(request);
    } catch (const CLI::ParseError& error) {
      console::remark(concat("pssp-broker: ", printable(error.what()), " (--help shows the usage)"));
      return kUsageStatus;
    }
    if (!app_.get_subcommands().empty()) return status_;
    console::remark(app_.help());
    return kUsageStatus;
  }

 private:
  void add_start_commands() {
    CLI::App* command = app_.add_subcommand("init", "Write a configuration and fresh keys into a folder");
    command->add_option("folder", init_.directory, "Created if it is missing")->required();
    const auto add_port = [command](const char* name, uint16_t& port, const char* help) {
      command->add_option(name, port, help)->check(CLI::Range(1, 65535));
    };
    add_port("--port", init_.port, "The data listener's port (default 6688)");
    add_port("--management-port", init_.management_port, "The management listener's port (default 6690)");
    add_port("--mqtt-port", init_.mqtt_port, "Also listen for MQTT on this loopback port");
    add_port("--mqtt-websocket-port", init_.mqtt_websocket_port,
             "Also listen for MQTT over WebSocket on this loopback port");
    command
        ->add_option("--data-directory", init_.data_directory, "Another folder for the database and backups")
        ->type_name("DIR");
    command->callback([this] { init(init_); });

    command = add_configured(app_, "setup", "Create the database and its first administrator");
    add_credential_options(*command);
    command->callback([this] { setup(offline_); });

    add_configured(app_, "serve", "Run the broker until SIGTERM or SIGINT; SIGHUP reloads")->callback([this] {
      status_ = broker::serve(offline_.config_path);
    });
  }

  void add_principal_commands() {
    CLI::App& parent = *app_.add_subcommand("principal", "Manage clients while the broker is stopped");
    parent.require_subcommand(1);

    CLI::App* command =
        add_for_one_principal(parent, "add", "Create a principal, and show its password once");
    command->add_option("--kind", principal_.kind, "What it is")
        ->required()
        ->check(CLI::IsMember({"device", "worker", "service", "administrator"}));
    command->add_option("--username", principal_.username, "Default: the client ID");
    const auto add_list = [command](const char* name, std::vector<std::string>& list, const char* value,
                                    const char* description) {
      command->add_option(name, list, description)->allow_extra_args(false)->type_name(value);
    };
    add_list("--publish", principal_.publish, "FILTER", "Allow publishing there");
    add_list("--subscribe", principal_.subscribe, "FILTER",
             "Allow subscribing there; also a broadcast grant, unless another grant is given");
    add_list("--broadcast", principal_.broadcast, "FILTER", "Grant its own copy of every message");
    add_list("--narrowable", principal_.narrowable, "FILTER", "The same, also for any filter within it");
    add_list("--shared", principal_.shared, "GROUP=FILTER", "Grant a share of a group's messages");
    add_credential_options(*command);
    command->callback([this] { add_principal(offline_, principal_); });

    command = add_configured(parent, "list", "List all principals");
    add_json_flag(*command);
    command->callback([this] { list_principals(offline_); });

    command = add_for_one_principal(parent, "show", "Show a principal's filters and grants");
    add_json_flag(*command);
    command->callback([this] { show_principal(offline_); });

    command = add_for_one_principal(parent, "rotate", "Replace a principal's password");
    add_credential_options(*command);
    command->callback([this] { rotate_principal(offline_); });

    add_for_one_principal(parent, "delete", "Delete a principal and its broadcast cursors")->callback([this] {
      delete_principal(offline_);
    });
  }

  void add_inspection_commands() {
    CLI::App* command = add_configured(app_, "audit", "Print the audit trail while the broker is stopped");
    add_json_flag(*command);
    command->callback([this] { print_audit_trail(offline_); });

    add_configured(app_, "check-config", "Check a configuration, even beside a running broker")
        ->callback([this] { check_config(offline_.config_path); });

    command = add_configured(app_, "doctor", "Examine this machine, and suggest a [runtime] table for it");
    command->get_option("--config")->required(false);
    command->callback([this] { doctor(offline_.config_path); });
  }

  void add_recovery_commands() {
    const auto add_reader = [this](const char* name, const char* description) {
      CLI::App* command = add_configured(app_, name, description);
      command->get_option("--config")->required(false);
      command->add_option("--file", source_file_, "Read this file, and not the configured database")
          ->type_name("FILE");
      return command;
    };
    add_reader("verify", "Check a database or a backup for damage")->callback([this] {
      status_ = verify(offline_.config_path, source_file_);
    });

    CLI::App* command = add_configured(app_, "backup", "Back up into one file while the broker is stopped");
    command->add_option("--output", output_file_, "The new file (default: in storage.backup_directory)")
        ->type_name("FILE");
    command->callback([this] { status_ = backup(offline_.config_path, output_file_); });

    command = add_reader("salvage", "Copy what is sound in a damaged database to a new file");
    command->add_option("--output", output_file_, "The new file")->required()->type_name("FILE");
    command->callback([this] { salvage(offline_.config_path, source_file_, output_file_); });

    command = add_configured(app_, "restore", "Put a backup or a salvaged file in the database's place");
    command->add_option("--from", source_file_, "The file, which stays as it is")
        ->required()
        ->type_name("FILE");
    command->callback([this] { restore(offline_.config_path, source_file_); });
  }

  void add_key_commands() {
    const auto add_with_file = [this](const char* name, const char* description) {
      CLI::App* command = app_.add_subcommand(name, description);
      command->add_option("--private-key-file", key_file_, "The private key")->required()->type_name("FILE");
      return command;
    };
    app_.add_subcommand("generate-aes-only-private-key", "Print a new X25519 private key for a listener")
        ->callback(generate_aes_only_private_key);
    add_with_file("aes-only-public-key", "Print the public key that a listener's clients pin")
        ->callback([this] { print_public_key(crypto::KeyType::x25519, key_file_); });
    add_with_file("generate-management-service-key",
                  "Write a service's new Ed25519 key, and print its public key")
        ->callback([this] { generate_management_service_key(key_file_); });
    add_with_file("management-service-public-key", "Print a service's public key again")->callback([this] {
      print_public_key(crypto::KeyType::ed25519, key_file_);
    });
  }

  CLI::App* add_configured(CLI::App& parent, const char* name, const char* description) {
    CLI::App* command = parent.add_subcommand(name, description);
    command->add_option("--config", offline_.config_path, "The configuration")->required()->type_name("FILE");
    return command;
  }

  CLI::App* add_for_one_principal(CLI::App& parent, const char* name, const char* description) {
    CLI::App* command = add_configured(parent, name, description);
    command->add_option("client-id", offline_.client_id, "The principal's client ID")->required();
    return command;
  }

  void add_json_flag(CLI::App& command) { command.add_flag("--json", offline_.json, "Print JSON"); }

  void add_credential_options(CLI::App& command) {
    command.add_flag("--password-stdin", offline_.password_from_stdin,
                     "Read the password from standard input instead of generating one");
    CLI::Option* profile =
        command.add_option("--profile-out", offline_.profile.path, "Write a client profile")
            ->type_name("FILE");
    command
        .add_option("--listener", offline_.profile.listener,
                    "Which listener the profile is for (default: the first for PSSP)")
        ->needs(profile);
    command.add_option("--ca-file", offline_.profile.ca_file, "The roots that a TLS profile trusts")
        ->type_name("FILE")
        ->needs(profile);
    add_json_flag(command);
  }

  CLI::App app_{"The PSSP publish/subscribe broker", "pssp-broker"};
  InitOptions init_;
  OfflineOptions offline_;
  PrincipalOptions principal_;
  std::string key_file_;
  std::string source_file_;
  std::string output_file_;
  int status_ = 0;
};

}  // namespace
}  // namespace pssp::commands

int main(int argc, char** argv) {
  try {
    return pssp::commands::CommandLine().run(argc, argv);
  } catch (const std::exception& error) {
    pssp::console::remark(pssp::concat("pssp-broker: ", error.what()));
    return 1;
  }
}
