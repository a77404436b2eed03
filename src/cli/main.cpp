#include "cli/admin_flags.h"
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

class Commands {
 public:
  Commands() {
    app_.set_version_flag("--version", "pssp " PSSP_VERSION);
    app_.require_subcommand(0, 1);
    add_pub();
    add_flush();
    add_sub();
    add_call();
    admin_.add_to(app_);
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
    add_seconds(command, "--timeout", flags.timeout_seconds, 0, UINT32_MAX,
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
    add_seconds(command, "--expiry", pub_.expiry_seconds, 1, UINT32_MAX,
                "Seconds, or a time such as 1h, after which it is not delivered");
    command.add_flag("--retain", pub_.retain, "Make it the topic's retained value; an empty one clears that");
    CLI::Option* spool = add_sender_flags(command, pub_.sender);
    add_size(command, "--spool-max-bytes", pub_.sender.spool_max_bytes, 1, json::kMaxInteger,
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
    add_seconds(command, "--timeout", call_.timeout_seconds, 1, 86'400,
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
                    "resume (default), latest, earliest, offset:N, a UTC time, or how long ago")
        ->type_name("POSITION");
    command.add_flag("--earliest-if-new", sub_.earliest_if_new,
                     "Without a cursor, start at the oldest message");
    CLI::Option* until = add_text(command, "--until", sub_.until, "POSITION",
                                  "End there: now, offset:N, a UTC time, or how long ago")
                             ->excludes("--group");
    command.add_flag("--retained", sub_.retained, "Begin with each topic's retained value")->excludes(until);
    command.add_flag("--forget", sub_.forget, "Delete the cursor on exit")->excludes(until);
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

  void add_top() {
    CLI::App& command =
        *app_.add_subcommand("top", "Watch cores, rates, groups and the slowest subscribers; q quits");
    add_duration<std::chrono::milliseconds>(command, "--interval-ms", top_.interval_ms, 50, 3'600'000,
                                            "Between screens (default 1000)");
    add_number(command, "--count", top_.count, 1, json::kMaxInteger, "Exit after this many screens");
    add_management_flags(command, management_);
    command.callback([this] { top(management_.resolve(), top_); });
  }

  CLI::App app_{"The PSSP client", "pssp"};
  PubFlags pub_;
  SenderFlags flush_;
  SubFlags sub_;
  CallFlags call_;
  TopFlags top_;
  ManagementFlags management_;
  AdminCommands admin_;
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
