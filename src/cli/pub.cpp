#include "cli/pub.h"

#include <unistd.h>

#include <atomic>

#include "cli/arguments.h"
#include "cli/report.h"
#include "client/publish_queue.h"
#include "common/base/byte_buffer.h"
#include "common/base/failure.h"
#include "common/base/file.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "common/console/console.h"

namespace pssp::cli {
namespace {

PublishOptions publish_options(const PubFlags& flags) {
  PublishOptions options{.qos = flags.qos, .expiry = std::chrono::seconds(flags.expiry_seconds)};
  if (flags.timeout_seconds != 0) options.timeout = std::chrono::seconds(flags.timeout_seconds);
  for (const std::string& header : flags.headers) {
    const size_t equals = header.find('=');
    if (equals == 0 || equals == std::string::npos) throw Failure("--header takes NAME=VALUE");
    options.headers.emplace_back(header.substr(0, equals), header.substr(equals + 1));
  }
  // A bad topic or header is reported before connecting, and even if no line ever comes.
  const client::Publication checked(flags.topic, {}, options);
  return options;
}

// Standard input, in pieces of bounded size.
class InputReader {
 public:
  explicit InputReader(size_t max_bytes) : max_bytes_(max_bytes) {}

  // Without its newline, and valid until the next call. Null at the end.
  std::optional<std::string_view> next_line() {
    size_t end = buffer_.view().find('\n');
    for (size_t searched = buffer_.size(); end == std::string_view::npos && fill();
         searched = buffer_.size()) {
      end = buffer_.view().find('\n', searched);
    }
    if (buffer_.empty()) return std::nullopt;
    const std::string_view line = buffer_.view().substr(0, end);
    buffer_.consume(std::min(line.size() + 1, buffer_.size()));
    return line;
  }

  std::string_view rest() {
    while (fill()) {
    }
    return buffer_.view();
  }

 private:
  bool fill() {
    constexpr size_t kReadBytes = 64 * kKiB;
    const size_t held = buffer_.size();
    if (held > max_bytes_) {
      throw Failure(
          concat("a message on standard input has more than the broker's limit of ", max_bytes_, " bytes"));
    }
    const ssize_t count =
        ended_ ? 0 : TEMP_FAILURE_RETRY(read(STDIN_FILENO, buffer_.extend(kReadBytes), kReadBytes));
    if (count < 0) throw_system_failure("cannot read standard input");
    buffer_.truncate(held + count);
    ended_ = count == 0;
    return !ended_;
  }

  size_t max_bytes_;
  ByteBuffer buffer_;
  bool ended_ = false;
};

class Publisher {
 public:
  explicit Publisher(const PubFlags& flags)
      : flags_(flags),
        options_(publish_options(flags)),
        client_(load_profile(flags.profile), client_options()) {}

  void run() {
    InputReader input(client_.max_payload_bytes());
    if (flags_.lines) {
      publish_lines(input);
    } else if (flags_.message) {
      publish(*flags_.message);
    } else {
      publish(flags_.file == "-" ? std::string(input.rest())
                                 : read_file(flags_.file, client_.max_payload_bytes()));
    }
    client_.flush(options_.timeout);
    client_.close();
    if (failure_) throw Failure(*failure_);
  }

 private:
  ClientOptions client_options() {
    ClientOptions options = reporting_options();
    options.close_timeout = {};
    options.on_error = [this, report = options.on_error](const Error& error) {
      report(error);
      if (!error.retryable()) has_failed_ = true;
    };
    return options;
  }

  void publish_lines(InputReader& input) try {
    while (!has_failed_) {
      const std::optional<std::string_view> line = input.next_line();
      if (!line) return;
      publish(*line);
    }
  } catch (const std::exception& error) {
    // The lines before a bad one still count.
    const auto* typed = dynamic_cast<const Error*>(&error);
    if (typed == nullptr || typed->kind() != Error::Kind::timeout) client_.flush(options_.timeout);
    throw;
  }

  void publish(std::string_view payload) {
    PublishCallback on_done;
    if (flags_.json) on_done = [this](const PublishResult& result) { print_result(result); };
    client_.publish(flags_.topic, payload, options_, std::move(on_done));
  }

  void print_result(const PublishResult& result) try {
    if (result.error) throw Error(*result.error);
    console::print(json::Object{{"sequence", result.sequence}, {"duplicate", result.duplicate}}.dump());
  } catch (const std::exception& error) {
    if (!failure_) failure_ = describe(error);
    has_failed_ = true;
  }

  const PubFlags& flags_;
  const PublishOptions options_;
  std::atomic<bool> has_failed_ = false;
  std::optional<std::string> failure_;  // The callback thread's, until the client is closed.
  Client client_;
};

}  // namespace

void pub(const PubFlags& flags) {
  if (int{flags.message.has_value()} + int{!flags.file.empty()} + int{flags.lines} != 1) {
    throw Failure("give exactly one of MESSAGE, --file FILE and --lines");
  }
  if (flags.json && flags.qos == 0) throw Failure("--json prints sequence numbers, which only QoS 1 has");
  Publisher(flags).run();
}

}  // namespace pssp::cli
