#include "cli/sender.h"

#include <thread>

#include "cli/arguments.h"
#include "cli/report.h"
#include "cli/stop_signals.h"
#include "client/errors.h"
#include "common/base/text.h"

namespace pssp::cli {

Sender::Sender(const SenderFlags& flags)
    : flags_(flags), client_(load_profile(flags.profile), client_options()) {}

ClientOptions Sender::client_options() {
  ClientOptions options = reporting_options();
  options.spool_directory = flags_.spool;
  options.spool_max_bytes = flags_.spool_max_bytes;
  options.producer_id = flags_.producer_id;
  options.close_timeout = {};
  options.on_disconnected = [this, report = options.on_disconnected](const Error& error) {
    report(error);
    is_away_ = true;
  };
  options.on_connected = [this, report = options.on_connected] {
    report();
    is_away_ = false;
  };
  options.on_error = [this, report = options.on_error](const Error& error) {
    report(error);
    if (!error.retryable() && error.kind() != Error::Kind::delivery) fail();
  };
  return options;
}

void Sender::fail() {
  has_failed_ = true;
  stop_request().raise();
}

void Sender::publish(std::string_view topic, std::string_view payload, const PublishOptions& options,
                     const PublishCallback& on_done) {
  for (;; check_progress(/*is_waiting=*/true)) {
    const bool was_empty = has_spool() && client_.pending_publishes() == 0;
    try {
      client_.publish(topic, payload, options, on_done);
      ++published_;
      return;
    } catch (const Error& error) {
      const bool spool_may_empty = error.code() == client::code::kSpoolFull && !was_empty;
      if (error.code() != client::code::kTimeout && !spool_may_empty) throw;
      if (spool_may_empty) std::this_thread::sleep_for(kProgressInterval);
    }
  }
}

bool Sender::flush_briefly() try {
  client_.flush(kProgressInterval);
  return true;
} catch (const Error& error) {
  if (error.code() != client::code::kTimeout) throw;
  return false;
}

void Sender::flush() {
  while (!flush_briefly()) check_progress(/*is_waiting=*/true);
}

void Sender::flush_while_reachable() try {
  while (!flush_briefly() && !is_away_ && !was_signalled()) check_progress(/*is_waiting=*/true);
} catch (const Error& error) {
  if (error.code() != client::code::kTimeout) throw;
}

void Sender::check_progress(bool is_waiting) {
  const uint64_t confirmed = published_ - client_.pending_publishes();
  const Instant now = Clock::now();
  if (!is_waiting || confirmed != confirmed_) waiting_since_ = kNever;
  if (is_waiting) waiting_since_ = std::min(waiting_since_, now);
  confirmed_ = confirmed;
  if (is_waiting && flags_.timeout_seconds != 0 &&
      now - waiting_since_ >= std::chrono::seconds(flags_.timeout_seconds)) {
    throw Error(client::code::kTimeout,
                concat("the broker has confirmed nothing for ", flags_.timeout_seconds, " s"));
  }
}

}  // namespace pssp::cli
