#include "cli/pub.h"

#include "cli/arguments.h"
#include "cli/columns.h"
#include "cli/inherited.h"
#include "cli/input.h"
#include "cli/report.h"
#include "cli/stop_signals.h"
#include "client/publish_queue.h"
#include "common/base/failure.h"
#include "common/base/file.h"
#include "common/base/json.h"
#include "common/base/text.h"

namespace pssp::cli {
namespace {

PublishOptions publish_options(const PubFlags& flags) {
  PublishOptions options{.qos = flags.qos,
                         .headers = parse_headers(flags.headers),
                         .expiry = std::chrono::seconds(flags.expiry_seconds),
                         .timeout = Sender::kProgressInterval,
                         .publish_id = flags.publish_id,
                         .wait_for_spool = false,  // close() waits, so lines share their syncs.
                         .retain = flags.retain};
  // A bad topic or header is reported before connecting, and even if no line ever comes.
  const client::Publication checked(flags.topic, {}, options);
  return options;
}

std::string count_of_messages(uint64_t count) {
  return count_of(count, "message");
}

std::string describe_spool(const Client& client) {
  return concat("the spool holds ", count_of_messages(client.pending_publishes()));
}

class PubCommand {
 public:
  explicit PubCommand(const PubFlags& flags)
      : flags_(flags),
        options_(publish_options(flags)),
        sender_(flags.sender),
        // A spool takes messages before the broker has named its limit.
        max_bytes_(sender_.has_spool() ? client::kMaxPayloadBytes : sender_.client().max_payload_bytes()),
        input_(max_bytes_) {}

  void run() {
    try {
      if (flags_.lines) {
        publish_lines();
      } else {
        publish(flags_.message ? *flags_.message : read_payload(flags_.file, max_bytes_));
      }
      finish();
    } catch (const Error& error) {
      throw Failure(concat(describe(error), describe_loss(error)));
    }
    if (failure_) throw Failure(*failure_);
    if (sender_.client().pending_publishes() > 0) say(describe_spool(sender_.client()));
    if (input_.lines_held() > 0) say("a last line without its end was left out");
  }

 private:
  void publish_lines() try {
    catch_stop_signals();
    while (!sender_.has_failed()) {
      if (const std::optional<std::string_view> line = input_.take_line()) {
        publish(*line);
      } else if (input_.has_ended() || was_signalled()) {
        break;
      } else {
        read_while_watching_broker();
      }
    }
    const uint64_t pending = sender_.client().pending_publishes();
    if (was_signalled() && pending > 0 && !sender_.has_spool())
      say(concat("stopping, with ", count_of_messages(pending), " not stored yet"));
  } catch (const std::exception& error) {
    // The lines before a bad one still count.
    const auto* typed = dynamic_cast<const Error*>(&error);
    if (typed == nullptr || typed->kind() != Error::Kind::timeout) finish();
    throw;
  }

  void read_while_watching_broker() {
    const bool is_waiting = !sender_.has_spool() && sender_.client().pending_publishes() > 0;
    sender_.check_progress(is_waiting);
    if (wait_for_input(is_waiting ? Clock::now() + Sender::kProgressInterval : kNever, stop_request()))
      input_.fill();
  }

  void publish(std::string_view payload) {
    PublishCallback on_done;
    if (flags_.json) on_done = [this](const PublishResult& result) { print_result(result); };
    has_message_in_hand_ = true;
    sender_.publish(flags_.topic, payload, options_, on_done);
    has_message_in_hand_ = false;
    if (options_.publish_id != 0) ++options_.publish_id;
  }

  void finish() {
    if (sender_.has_spool()) {
      sender_.flush_while_reachable();
    } else {
      sender_.flush();
    }
    sender_.client().close();
  }

  std::string describe_loss(const Error& error) {
    const uint64_t unsent = input_.lines_held() + (has_message_in_hand_ ? 1 : 0);
    if (sender_.has_spool()) {
      return concat("; ", describe_spool(sender_.client()),
                    unsent > 0 ? concat(", and did not take ", count_of_messages(unsent)) : "");
    }
    if (error.kind() != Error::Kind::timeout) return {};
    if (flags_.qos == 0)
      return concat("; at least ", count_of_messages(unsent + sender_.client().pending_publishes()),
                    " not sent");
    return concat("; ", count_of_messages(unsent + sender_.client().pending_publishes()),
                  " not stored, or not confirmed");
  }

  void print_result(const PublishResult& result) try {
    if (result.error) throw Error(*result.error);
    console::write(json::Object{{"sequence", result.sequence}, {"duplicate", result.duplicate}}.dump() +
                   '\n');
  } catch (const std::exception& error) {
    if (!failure_) failure_ = describe(error);
    sender_.fail();
  }

  const PubFlags& flags_;
  PublishOptions options_;
  std::optional<std::string> failure_;  // The callback thread's, until the client is closed.
  Sender sender_;
  const size_t max_bytes_;
  InputReader input_;
  bool has_message_in_hand_ = false;
};

}  // namespace

void pub(const PubFlags& flags) {
  if (int{flags.message.has_value()} + int{!flags.file.empty()} + int{flags.lines} != 1) {
    throw Failure("give exactly one of MESSAGE, --file FILE and --lines");
  }
  const bool has_spool = !flags.sender.spool.empty();
  if (flags.json && flags.qos == 0) throw Failure("--json prints sequence numbers, which only QoS 1 has");
  if (has_spool && flags.qos == 0) throw Failure("--spool keeps only QoS 1 messages");
  if (flags.publish_id != 0 && !has_spool && flags.sender.producer_id.empty())
    throw Failure("--publish-id needs --producer-id or --spool, under which the IDs are remembered");
  if (flags.json) require_output();
  PubCommand(flags).run();
}

void flush_spool(const SenderFlags& flags) {
  // Opening would create it, and a misspelt name would then pass for an empty spool.
  if (!path_exists(flags.spool)) throw Failure(concat("there is no spool at ", printable(flags.spool)));
  Sender sender(flags);
  try {
    sender.flush();
    sender.client().close();
  } catch (const Error& error) {
    throw Failure(concat(describe(error), "; ", describe_spool(sender.client())));
  }
}

}  // namespace pssp::cli
