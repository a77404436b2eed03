#include "cli/call.h"

#include "cli/arguments.h"
#include "cli/inherited.h"
#include "cli/input.h"
#include "cli/message_output.h"
#include "cli/report.h"
#include "common/base/failure.h"
#include "common/console/console.h"

namespace pssp::cli {

void call(const CallFlags& flags) {
  if (flags.message && !flags.file.empty()) throw Failure("give MESSAGE or --file FILE, not both");
  require_output();
  const CallOptions options{.reply_topic = flags.reply_topic,
                            .timeout = std::chrono::seconds(flags.timeout_seconds),
                            .headers = parse_headers(flags.headers)};
  ClientOptions client_options = reporting_options();
  client_options.close_timeout = {};
  Client client(load_profile(flags.profile), client_options);
  const std::string payload =
      flags.file.empty() ? flags.message.value_or("") : read_payload(flags.file, client.max_payload_bytes());
  console::write(format_message(client.call(flags.topic, payload, options), flags.format));
}

}  // namespace pssp::cli
