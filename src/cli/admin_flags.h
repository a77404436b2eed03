#pragma once

// The command line of `pssp admin`. It is inline so that CLI11 is compiled once, in main.cpp.

#include "cli/admin.h"
#include "cli/flags.h"
#include "cli/import.h"

namespace pssp::cli {

class AdminCommands {
 public:
  // Parsing `app` then runs the command, so this must outlive that.
  void add_to(CLI::App& app) {
    CLI::App& admin = *app.add_subcommand("admin", "Manage a running broker")->require_subcommand(1);
    add_provision(admin);
    add_import(admin);
    add_principal_changes(admin);
    add_principal_listings(admin);
    add_message_listings(admin);
    add_repairs(admin);
    add_dead_letters(admin);
    add_erasure(admin);
  }

 private:
  using Action = std::function<void(Admin&)>;

  static constexpr uint64_t kDefaultAuditRows = 100;

  void add_provision(CLI::App& admin) {
    CLI::App* command =
        add_command(admin, "provision", "Create a principal, or replace all of one",
                    [this](Admin& session) { provision(session.broker(), provision_, as_json_); });
    command->add_option("client-id", provision_.principal.client_id, "The principal")->required();
    add_principal_flags(*command, provision_.principal);
    command->get_option("--kind")->required();
    command->add_flag("--fail-if-exists", provision_.fail_if_exists, "Only create");
    CLI::Option* keep =
        command->add_flag("--keep-password", provision_.keep_password, "Change only the permissions");
    CLI::Option* dry_run = command->add_flag("--dry-run", provision_.dry_run, "Say what it would do");
    add_credential_flags(*command, provision_.output)->excludes(keep)->excludes(dry_run);
  }

  void add_import(CLI::App& admin) {
    CLI::App* command =
        add_command(admin, "import", "Create the principals that a CSV or JSON Lines file lists",
                    [this](Admin& session) { import_fleet(session.broker(), import_, as_json_); });
    command->add_option("file", import_.file, "One principal in each row or line")->required();
    command
        ->add_option("--passwords-out", import_.passwords_out,
                     "Gets the passwords: CSV, or JSON Lines if *.jsonl")
        ->type_name("FILE");
    add_kind_flag(*command, import_.fleet.kind, "For the rows that have none");
    add_repeatable(*command, "--ignore-column", import_.fleet.ignored_columns, "HEADING", "Skip this column");
    command->add_option("--encoding", import_.encoding, "Such as UTF-16 or windows-1252 (default: UTF-8)");
    command->add_flag("--dry-run", import_.dry_run, "Only check the file");
  }

  void add_principal_changes(CLI::App& admin) {
    CLI::App* command = add_principal_command(
        admin, "rotate-password", "Change a principal's password, and nothing else", [this](Admin& session) {
          rotate_password(session.broker(), client_id_, provision_.output, as_json_);
        });
    add_credential_flags(*command, provision_.output);

    command = add_principal_command(
        admin, "grant", "Add grants to a principal, and disconnect nobody",
        [this](Admin& session) { session.update_grants(client_id_, {.add = grants_.to_grants()}); });
    add_grant_flags(*command, grants_);

    command = add_principal_command(
        admin, "revoke", "Take grants from a principal, with their cursors",
        [this](Admin& session) { session.update_grants(client_id_, {.remove = grants_.to_grants()}); });
    add_repeatable(*command, "--broadcast", grants_.broadcast, "FILTER",
                   "This broadcast grant, narrowable or not");
    add_repeatable(*command, "--shared", grants_.shared, "GROUP=FILTER", "This shared grant");

    command = add_principal_command(
        admin, "delete", "Delete a principal and all that it owns", [this](Admin& session) {
          erase_ ? session.erase_principal(client_id_) : session.delete_principal(client_id_);
        });
    command->add_flag("--erase-messages", erase_, "Also erase its own topics and its presence");
  }

  void add_principal_listings(CLI::App& admin) {
    add_principal_command(admin, "show", "Say what a principal may do, and what last went wrong for it",
                          [this](Admin& session) { session.show(client_id_); });

    CLI::App* command = add_listing(admin, "principals", "List principals", &Admin::principals);
    add_filter(*command, "--client-id", "clientId", "Only these; * is any text");
    add_filter(*command, "--kind", "kind", "Only of this kind");
    add_filter(*command, "--group", "shareGroup", "Only with a grant for this group");

    command = add_listing(admin, "connections", "List connections", &Admin::connections);
    add_filter(*command, "--client-id", "clientId", "Only this principal's");

    command = add_listing(admin, "audit", "List the audit trail, newest first (100 rows, without --limit)",
                          &Admin::audit);
    command->preparse_callback([this](size_t) { listing_.limit = kDefaultAuditRows; });
    add_filter(*command, "--actor", "actor", "Only by this service; here and below, * is any text");
    add_filter(*command, "--action", "action", "Only this operation");
    add_filter(*command, "--target", "target", "Only on this principal, topic or group");
    add_filter(*command, "--outcome", "outcome", "Only ok, or this error code");
    add_time_filter(*command, "--since", "since", "Only from this UTC time on, or from so long ago");
    add_time_filter(*command, "--before", "before", "Only before it");
  }

  void add_message_listings(CLI::App& admin) {
    CLI::App* command = add_listing(admin, "cursors", "List cursors and their backlogs", &Admin::cursors);
    add_filter(*command, "--client-id", "clientId", "Only this principal's");
    add_filter(*command, "--group", "shareGroup", "Only this group's");

    command = add_listing(admin, "topics", "List what is stored for each topic", &Admin::topics);
    add_filter(*command, "filter", "filter", "Only the topics that it matches");

    command = add_listing(
        admin, "trace", "Say where one message is, for each cursor",
        [this](Admin& session, const Listing& listing) { session.trace(listing, topic_, sequence_); });
    command->add_option("topic", topic_, "The message's topic")->required();
    add_number(*command, "sequence", sequence_, 1, json::kMaxInteger, "Its number on that topic")->required();
  }

  void add_repairs(CLI::App& admin) {
    CLI::App* command = add_command(admin, "close", "Close a connection",
                                    [this](Admin& session) { session.close_connection(connection_id_); });
    command->add_option("connection", connection_id_, "From `admin connections`")->required();

    command = add_command(admin, "move-cursor", "Replay or skip messages",
                          [this](Admin& session) { session.move_cursor(cursor_id_, position_); });
    add_number(*command, "cursor", cursor_id_, 0, json::kMaxInteger, "From `admin cursors`")->required();
    command->add_option("position", position_, "latest, earliest, offset:N, a UTC time, or how long ago")
        ->required();

    command = add_command(admin, "delete-cursor", "Delete a cursor, with what it is owed",
                          [this](Admin& session) { session.delete_cursor(cursor_id_); });
    add_number(*command, "cursor", cursor_id_, 0, json::kMaxInteger, "From `admin cursors`")->required();

    command = add_command(admin, "backup", "Back up into the broker's backup folder",
                          [this](Admin& session) { session.backup(backup_name_, !no_wait_); });
    command->add_option("--name", backup_name_, "The file's name (default: chosen by the broker)");
    command->add_flag("--no-wait", no_wait_, "Start it and exit");
  }

  void add_dead_letters(CLI::App& admin) {
    CLI::App& dead = *admin.add_subcommand("dead", "Deal with a group's dead letters")->require_subcommand(1);
    CLI::App* list = add_listing(dead, "list", "List them, oldest first", &Admin::dead_letters);
    add_filter(*list, "group", "shareGroup", "Only this group's");

    CLI::App* retry = add_command(dead, "retry", "Give them to their group again", [this](Admin& session) {
      session.retry_dead_letters(group_, letter_ids_);
    });
    add_letter_arguments(*retry, "From `dead list` (default: all)");

    CLI::App* drop = add_command(dead, "drop", "Discard them for good", [this](Admin& session) {
      // A script whose list of letters came out empty must not drop them all.
      if (!letter_ids_ && !all_letters_) throw Failure("name the letters to drop, or pass --all");
      session.drop_dead_letters(group_, letter_ids_);
    });
    add_letter_arguments(*drop, "From `dead list`");
  }

  void add_letter_arguments(CLI::App& command, const char* description) {
    const auto read = [this](const std::vector<std::string>& texts) {
      letter_ids_.emplace();
      for (const std::string& text : texts)
        letter_ids_->push_back(number_in_range("a letter", parse_unsigned(text), 0, json::kMaxInteger));
    };
    command.add_option("group", group_, "The group")->required();
    CLI::Option* letters =
        command.add_option_function<std::vector<std::string>>("letters", read, description)->type_name("N");
    command.add_flag("--all", all_letters_, "All of the group's")->excludes(letters);
  }

  void add_erasure(CLI::App& admin) {
    CLI::App* command = add_command(admin, "erase", "Erase stored messages for good",
                                    [this](Admin& session) { session.erase(topic_, before_, wait_); });
    command->add_option("filter", topic_, "Their topics")->required();
    add_past_time(
        *command, "--before", [this](uint64_t unix_ms) { before_ = unix_ms; },
        "Only those stored before this UTC time, or so long ago");
    command->add_flag("--wait", wait_, "Wait until their bytes are in none of the broker's files");

    command =
        add_command(admin, "erase-status", "Say whether an erasure's bytes have left the broker's files",
                    [this](Admin& session) { session.erase_status(erasure_id_, wait_); });
    add_number(*command, "erasure", erasure_id_, 1, json::kMaxInteger, "Default: this service's latest");
    command->add_flag("--wait", wait_, "Wait until they have");
  }

  CLI::App* add_command(CLI::App& parent, const char* name, const char* description, Action action) {
    CLI::App* command = parent.add_subcommand(name, description);
    command->add_flag("--json", as_json_, "Print JSON");
    add_management_flags(*command, management_);
    return command->callback([this, action = std::move(action)] {
      Admin session(management_.resolve(), as_json_);
      action(session);
    });
  }

  CLI::App* add_principal_command(CLI::App& admin, const char* name, const char* description, Action action) {
    CLI::App* command = add_command(admin, name, description, std::move(action));
    command->add_option("client-id", client_id_, "The principal")->required();
    return command;
  }

  CLI::App* add_listing(CLI::App& parent, const char* name, const char* description,
                        std::function<void(Admin&, const Listing&)> list) {
    CLI::App* command =
        add_command(parent, name, description,
                    [this, list = std::move(list)](Admin& session) { list(session, listing_); });
    add_number(*command, "--limit", listing_.limit, 0, json::kMaxInteger, "At most this many rows; 0 is all");
    command->add_option("--after", listing_.after, "Continue where --limit stopped");
    return command;
  }

  // An empty one matches everything.
  CLI::Option* add_filter(CLI::App& command, const char* name, const char* member, const char* description) {
    const auto read = [this, member](const std::string& text) {
      if (!text.empty()) listing_.filters.set(member, text);
    };
    return command.add_option_function<std::string>(name, read, description);
  }

  void add_time_filter(CLI::App& command, const char* name, const char* member, const char* description) {
    add_past_time(
        command, name, [this, member](uint64_t unix_ms) { listing_.filters.set(member, unix_ms); },
        description);
  }

  ManagementFlags management_;
  ProvisionFlags provision_;
  ImportFlags import_;
  GrantFlags grants_;
  Listing listing_;
  std::string client_id_;
  std::string group_;
  std::string topic_;
  std::string connection_id_;
  std::string position_;
  std::string backup_name_;
  LetterIds letter_ids_;
  std::optional<uint64_t> before_;
  uint64_t sequence_ = 0;
  uint64_t cursor_id_ = 0;
  uint64_t erasure_id_ = 0;
  bool all_letters_ = false;
  bool erase_ = false;
  bool wait_ = false;
  bool no_wait_ = false;
  bool as_json_ = false;
};

}  // namespace pssp::cli
