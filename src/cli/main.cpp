#include "cli/admin.h"
#include "cli/call.h"
#include "cli/flags.h"
#include "cli/inherited.h"
#include "cli/pub.h"
#include "cli/report.h"
#include "cli/stop_signals.h"
#include "cli/sub.h"
#include "cli/top.h"
#ifdef PSSP_SERVICES
#include "cli/pair_flags.h"
#endif

namespace pssp::cli {
namespace {

constexpr int kUsageStatus = 2;
constexpr uint64_t kDefaultAuditRows = 100;

class Commands {
 public:
  Commands() {
    app_.set_version_flag("--version", "pssp " PSSP_VERSION);
    app_.require_subcommand(0, 1);
    add_pub();
    add_flush();
    add_sub();
    add_call();
    CLI::App& admin = *app_.add_subcommand("admin", "Manage a running broker")->require_subcommand(1);
    add_principal_commands(admin);
    add_listings(admin);
    add_repairs(admin);
    add_top();
#ifdef PSSP_SERVICES
    add_pair_commands(app_);
#endif
  }

  // Parsing runs the command.
  int run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& request) {
      return app_.exit(request);
    } catch (const CLI::RuntimeError& status) {
      return status.get_exit_code();
    } catch (const CLI::ParseError& error) {
      say(concat(printable(error.what()), "; --help shows the usage"));
      return kUsageStatus;
    }
    if (!app_.get_subcommands().empty()) return 0;
    console::remark(app_.help());
    return kUsageStatus;
  }

 private:
  static void add_profile_flag(CLI::App& command, std::string& profile) {
    command.add_option("--profile", profile, "Broker and credentials (default: PSSP_PROFILE)")
        ->type_name("FILE");
  }

  static void add_payload_arguments(CLI::App& command, std::optional<std::string>& message,
                                    std::string& file) {
    command.add_option_function<std::string>(
        "message", [&message](const std::string& text) { message = text; }, "The payload");
    command.add_option("--file", file, "The payload, from a file; - is standard input")->type_name("FILE");
  }

  // Returns --spool.
  static CLI::Option* add_sender_flags(CLI::App& command, SenderFlags& flags) {
    add_number(command, "--timeout", flags.timeout_seconds, 0, UINT32_MAX,
               "Seconds to wait for a broker that is away or full (default 30; 0: for ever)");
    return command
        .add_option("--spool", flags.spool, "The folder that keeps messages until the broker has them")
        ->type_name("FOLDER")
        ->check([](const std::string& text) { return text.empty() ? "the folder's name is empty" : ""; });
  }

  static void add_session_flags(CLI::App& command, std::string& profile, int& qos) {
    add_profile_flag(command, profile);
    add_number(command, "--qos", qos, 0, 1, "1 (default): stored and acknowledged; 0: live only");
  }

  void add_pub() {
    CLI::App& command = *app_.add_subcommand("pub", "Publish an argument, a file or lines of standard input");
    command.add_option("topic", pub_.topic, "Where to")->required();
    add_payload_arguments(command, pub_.message, pub_.file);
    command.add_flag("--lines", pub_.lines, "One message for each line of standard input");
    add_session_flags(command, pub_.sender.profile, pub_.qos);
    add_repeatable(command, "--header", pub_.headers, "NAME=VALUE", "Add a header");
    add_number(command, "--expiry", pub_.expiry_seconds, 1, UINT32_MAX,
               "Seconds after which it is not delivered");
    CLI::Option* spool = add_sender_flags(command, pub_.sender);
    add_number(command, "--spool-max-bytes", pub_.sender.spool_max_bytes, 1, json::kMaxInteger,
               "The most that the spool holds (default 256 MiB)")
        ->needs(spool);
    command.add_option("--producer-id", pub_.sender.producer_id, "Names this publisher (default: random)")
        ->excludes(spool);
    add_number(command, "--publish-id", pub_.publish_id, 1, json::kMaxInteger,
               "Number the messages from here, so that a second run stores none twice");
    command.add_flag("--json", pub_.json, "Print each message's sequence number")->excludes(spool);
    command.callback([this] { pub(pub_); });
  }

  void add_flush() {
    CLI::App& command = *app_.add_subcommand("flush", "Send what is in a spool");
    add_profile_flag(command, flush_.profile);
    add_sender_flags(command, flush_)->required();
    command.callback([this] { flush_spool(flush_); });
  }

  void add_call() {
    CLI::App& command = *app_.add_subcommand("call", "Send a command, and print its reply");
    command.add_option("topic", call_.topic, "Where to")->required();
    add_payload_arguments(command, call_.message, call_.file);
    add_profile_flag(command, call_.profile);
    command.add_option("--reply-topic", call_.reply_topic, "Where the reply is to go")
        ->type_name("TOPIC")
        ->required();
    add_repeatable(command, "--header", call_.headers, "NAME=VALUE", "Add a header");
    add_number(command, "--timeout", call_.timeout_seconds, 1, 86'400,
               "Seconds to wait, after which the command expires (default 10)");
    command.add_option("--format", call_.format, "Default: raw")
        ->check(CLI::IsMember({"text", "raw", "json"}));
    command.callback([this] { call(call_); });
  }

  void add_sub() {
    CLI::App& command = *app_.add_subcommand("sub", "Print messages, or run a command for each");
    command.add_option("filter", sub_.filter, "A topic; + is any level, and a final # any number of them")
        ->required();
    add_session_flags(command, sub_.profile, sub_.qos);
    command.add_option("--worker-id", sub_.worker_id,
                       "Names the cursor (default: the host name; with --group, and the process ID)");
    command.add_option("--group", sub_.group, "The group to join, among those granted");
    command
        .add_option("--from", sub_.from,
                    "resume (default), latest, earliest, offset:N, time:UNIX_MS or a UTC time")
        ->type_name("POSITION");
    command.add_flag("--earliest-if-new", sub_.earliest_if_new,
                     "Without a cursor, start at the oldest message");
    command.add_flag("--forget", sub_.forget, "Delete the cursor on exit");
    add_number(command, "--count", sub_.count, 1, json::kMaxInteger, "Exit after this many messages");
    CLI::Option* exec =
        command.add_option("--exec", sub_.exec, "Run it for each message; exit status 0 acknowledges")
            ->type_name("COMMAND")
            ->check([](const std::string& text) { return text.empty() ? "the command is empty" : ""; });
    add_number(command, "--jobs", sub_.jobs, 1, kMaxJobs, "Commands at once (default 1)")->needs(exec);
    command.add_flag("--reply", sub_.reply, "Send each command's output to whoever called")->needs(exec);
    command.add_option("--format", sub_.format, "Default: text")
        ->check(CLI::IsMember({"text", "raw", "json"}))
        ->excludes(exec);
    command.callback([this] { sub(sub_); });
  }

  void add_principal_commands(CLI::App& admin) {
    CLI::App* command =
        add_admin(admin, "provision", "Create a principal, or replace its password and permissions",
                  [this](Admin& session) { provision(session.broker(), provision_, as_json_); });
    command->add_option("client-id", provision_.principal.client_id, "The principal")->required();
    add_principal_flags(*command, provision_.principal);
    command->get_option("--kind")->required();
    command->add_flag("--fail-if-exists", provision_.fail_if_exists, "Only create");
    CLI::Option* keep =
        command->add_flag("--keep-password", provision_.keep_password, "Change only the permissions");
    command->add_option("--profile-out", provision_.profile_out, "Write its profile")
        ->type_name("FILE")
        ->excludes(keep);
    add_endpoint_flags(*command, provision_.endpoint);

    command = add_admin(admin, "delete", "Delete a principal and all that it owns",
                        [this](Admin& session) { session.delete_principal(client_id_); });
    command->add_option("client-id", client_id_, "The principal")->required();
  }

  void add_listings(CLI::App& admin) {
    add_listing(admin, "principals", "List principals",
                [this](Admin& session) { session.principals(paging_); });

    CLI::App* command = add_listing(admin, "connections", "List connections",
                                    [this](Admin& session) { session.connections(paging_, client_id_); });
    command->add_option("--client-id", client_id_, "Only this principal's");

    command = add_listing(admin, "cursors", "List cursors and their backlogs",
                          [this](Admin& session) { session.cursors(paging_, client_id_, group_); });
    command->add_option("--client-id", client_id_, "Only this principal's");
    command->add_option("--group", group_, "Only this group's");

    add_listing(admin, "audit", "List the audit trail, newest first (100 rows, without --limit)",
                [this](Admin& session) { session.audit(paging_); })
        ->preparse_callback([this](size_t) { paging_.limit = kDefaultAuditRows; });

    command = add_listing(admin, "trace", "Say where one message is, for each cursor",
                          [this](Admin& session) { session.trace(paging_, topic_, sequence_); });
    command->add_option("topic", topic_, "The message's topic")->required();
    add_number(*command, "sequence", sequence_, 1, json::kMaxInteger, "Its number on that topic")->required();
  }

  void add_repairs(CLI::App& admin) {
    CLI::App* command = add_admin(admin, "close", "Close a connection",
                                  [this](Admin& session) { session.close_connection(connection_id_); });
    command->add_option("connection", connection_id_, "From `admin connections`")->required();

    command = add_admin(admin, "move-cursor", "Replay or skip messages",
                        [this](Admin& session) { session.move_cursor(cursor_id_, position_); });
    add_number(*command, "cursor", cursor_id_, 0, json::kMaxInteger, "From `admin cursors`")->required();
    command->add_option("position", position_, "latest, earliest, offset:N, time:UNIX_MS or a UTC time")
        ->required();

    command = add_admin(admin, "delete-cursor", "Delete a cursor, with what it is owed",
                        [this](Admin& session) { session.delete_cursor(cursor_id_); });
    add_number(*command, "cursor", cursor_id_, 0, json::kMaxInteger, "From `admin cursors`")->required();

    command = add_admin(admin, "backup", "Back up into the broker's backup folder",
                        [this](Admin& session) { session.backup(backup_name_, !no_wait_); });
    command->add_option("--name", backup_name_, "The file's name (default: chosen by the broker)");
    command->add_flag("--no-wait", no_wait_, "Start it and exit");
  }

  void add_top() {
    CLI::App& command = *app_.add_subcommand("top", "Watch cores, rates, groups and the slowest subscribers");
    add_number(command, "--interval-ms", top_.interval_ms, 50, 3'600'000, "Between screens (default 1000)");
    add_number(command, "--count", top_.count, 1, json::kMaxInteger, "Exit after this many screens");
    add_management_flags(command, management_);
    command.callback([this] { top(management_.resolve(), top_); });
  }

  using AdminAction = std::function<void(Admin&)>;

  CLI::App* add_admin(CLI::App& admin, const char* name, const char* description, AdminAction action) {
    CLI::App* command = admin.add_subcommand(name, description);
    command->add_flag("--json", as_json_, "Print JSON");
    add_management_flags(*command, management_);
    return command->callback([this, action = std::move(action)] {
      Admin session(management_.resolve(), as_json_);
      action(session);
    });
  }

  CLI::App* add_listing(CLI::App& admin, const char* name, const char* description, AdminAction action) {
    CLI::App* command = add_admin(admin, name, description, std::move(action));
    add_number(*command, "--limit", paging_.limit, 0, json::kMaxInteger, "At most this many rows; 0 is all");
    command->add_option("--after", paging_.after, "Continue where --limit stopped");
    return command;
  }

  CLI::App app_{"The PSSP client", "pssp"};
  PubFlags pub_;
  SenderFlags flush_;
  SubFlags sub_;
  CallFlags call_;
  TopFlags top_;
  ManagementFlags management_;
  ProvisionFlags provision_;
  Paging paging_;
  std::string client_id_;
  std::string group_;
  std::string topic_;
  std::string connection_id_;
  std::string position_;
  std::string backup_name_;
  uint64_t sequence_ = 0;
  uint64_t cursor_id_ = 0;
  bool no_wait_ = false;
  bool as_json_ = false;
};

}  // namespace
}  // namespace pssp::cli

int main(int argc, char** argv) {
  try {
    pssp::cli::tame_inherited_state();
    return pssp::cli::Commands().run(argc, argv);
  } catch (const std::exception& error) {
    pssp::cli::say(pssp::cli::describe(error));
    return 1;
  }
}
