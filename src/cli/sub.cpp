#include "cli/sub.h"

#include <unistd.h>

#include <array>
#include <condition_variable>
#include <future>
#include <mutex>
#include <set>

#include "cli/arguments.h"
#include "cli/columns.h"
#include "cli/inherited.h"
#include "cli/job.h"
#include "cli/message_output.h"
#include "cli/report.h"
#include "cli/stop_signals.h"
#include "client/calls.h"
#include "common/base/failure.h"
#include "common/base/text.h"
#include "common/wire/topic.h"

namespace pssp::cli {
namespace {

// The same on every run, so that a broadcast cursor resumes; but a group's members must differ.
std::string default_worker_id(const SubFlags& flags) {
  std::array<char, 65> host{};
  gethostname(host.data(), host.size() - 1);
  const std::string name = wire::is_valid_name(host.data()) ? host.data() : "pssp";
  return flags.group.empty() ? name : concat(name, '-', getpid());
}

SubscribeOptions subscribe_options(const SubFlags& flags) {
  // The smaller of the broker's default windows.
  constexpr uint64_t kGroupWindow = 16;
  SubscribeOptions options{.qos = flags.qos,
                           .worker_id = flags.worker_id.empty() ? default_worker_id(flags) : flags.worker_id,
                           .share_group = flags.group,
                           .from = parse_position(flags.from),
                           .earliest_if_new = flags.earliest_if_new,
                           .concurrency = flags.jobs,
                           .retained = flags.retained,
                           .on_retained_end = [] { say("those were the retained values"); }};
  if (!flags.until.empty()) {
    options.until = parse_end_position(flags.until);
    options.temporary = flags.worker_id.empty();
    // Nothing lies between the next message and an end that is not in the future.
    options.earliest_if_new = true;
  }
  if (!flags.exec.empty()) {
    options.max_inflight = flags.jobs;
  } else if (flags.count < kGroupWindow) {
    options.max_inflight = flags.count;
  }
  return options;
}

// Lets exactly `count` messages succeed, however many jobs run at once and however many fail.
class Quota {
 public:
  explicit Quota(uint64_t count) : left_(count == 0 ? UINT64_MAX : count) {}

  // Waits while the running jobs could use up the rest. False if they did.
  bool begin() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return left_ == 0 || running_ < left_; });
    if (left_ > 0) ++running_;
    return left_ > 0;
  }

  // True if that was the last.
  bool end(bool succeeded) {
    const std::lock_guard lock(mutex_);
    --running_;
    if (succeeded) --left_;
    changed_.notify_all();
    return left_ == 0;
  }

  bool is_used_up() {
    const std::lock_guard lock(mutex_);
    return left_ == 0;
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  uint64_t left_;
  uint64_t running_ = 0;
};

// How far a subscription that has an end has come. Any thread may call it.
class Stretch {
 public:
  void note(uint64_t offset, bool succeeded) {
    const std::lock_guard lock(mutex_);
    if (succeeded) {
      failed_.erase(offset);
      next_offset_ = std::max(next_offset_, offset + 1);
    } else {
      failed_.insert(offset);
    }
  }

  // Empty if no job's latest attempt has failed.
  std::string describe_failures() {
    const std::lock_guard lock(mutex_);
    if (failed_.empty()) return {};
    return concat("the command failed on ", count_of(failed_.size(), "message"), ", the first at offset ",
                  *failed_.begin());
  }

  std::string describe_rest() {
    const std::lock_guard lock(mutex_);
    if (next_offset_ == 0) return "run this again";
    return concat("continue with --from offset:",
                  failed_.empty() ? next_offset_ : std::min(next_offset_, *failed_.begin()));
  }

 private:
  std::mutex mutex_;
  std::set<uint64_t> failed_;
  uint64_t next_offset_ = 0;
};

class Subscriber {
 public:
  explicit Subscriber(const SubFlags& flags)
      : flags_(flags),
        options_(subscribe_options(flags)),
        quota_(flags.count),
        client_(load_profile(flags.profile), reporting_options()) {}

  void run() {
    catch_stop_signals();
    const Subscription subscription =
        client_.subscribe(flags_.filter, options_, [this](const Message& message) { handle(message); });
    const std::string group = subscription.info().share_group;
    say(concat("subscribed to ", flags_.filter,
               flags_.qos == 1 && !options_.temporary ? concat(" as ", options_.worker_id) : "",
               group.empty() ? "" : concat(" in group ", printable(group))));

    std::future<void> ended = std::async(std::launch::async, [&] { wait_for_end(subscription); });
    wait_for_abandoned_output(stop_request());
    const bool has_lost_reader = !stop_request().wait(Clock::now());
    if (was_signalled() && !flags_.exec.empty()) say("stopping once the running jobs have finished");
    if (flags_.forget || flags_.qos == 0 || has_lost_reader) {
      stop(subscription);
    } else {
      subscription.drain(std::chrono::milliseconds::max());
    }
    try {
      ended.get();
    } catch (const Error& error) {
      if (!options_.temporary || error.kind() != Error::Kind::connection) throw;
      throw Failure(concat(describe(error), "; ", stretch_.describe_rest()));
    }
    client_.close();
    if (output_failure_) std::rethrow_exception(output_failure_);
    if (has_lost_reader && !quota_.is_used_up()) throw Failure("nobody reads standard output any more");
    // Status 0 would pass part of a recording off as all of it.
    if (options_.temporary && was_signalled() && !quota_.is_used_up())
      throw Failure("stopped before the end; " + stretch_.describe_rest());
    if (const std::string failures = stretch_.describe_failures(); !failures.empty()) throw Failure(failures);
  }

 private:
  static void wait_for_end(const Subscription& subscription) try {
    subscription.wait();
    stop_request().raise();
  } catch (...) {
    stop_request().raise();
    throw;
  }

  void stop(const Subscription& subscription) const {
    if (flags_.forget) {
      subscription.forget();
    } else {
      subscription.unsubscribe();
    }
  }

  // Returning acknowledges the message, so that happens only after it is written or its job has succeeded.
  void handle(const Message& message) {
    if (!quota_.begin()) {
      stop(message.subscription());
      message.release();
      return;
    }
    try {
      process(message);
    } catch (const std::exception&) {
      quota_.end(false);
      if (options_.until) stretch_.note(message.offset, false);
      if (flags_.exec.empty()) {
        // The next message would fail too.
        output_failure_ = std::current_exception();
        stop(message.subscription());
      } else if (!was_signalled() && !output_is_abandoned()) {
        throw;
      }
      // The message is not at fault. A supervisor that stops this program may signal its jobs too.
      message.release();
      return;
    }
    if (options_.until) stretch_.note(message.offset, true);
    if (quota_.end(true)) stop(message.subscription());
  }

  void process(const Message& message) {
    if (flags_.exec.empty()) {
      console::write(format_message(message, flags_.format));
    } else if (!flags_.reply) {
      run_job(flags_.exec, message);
    } else {
      client::answer_command(
          message,
          [this](const Message& command) {
            return run_job_for_output(flags_.exec, command, client_.max_payload_bytes());
          },
          [this](auto topic, auto payload, const auto& options) {
            client_.publish(topic, payload, options);
          });
    }
  }

  const SubFlags& flags_;
  const SubscribeOptions options_;
  Quota quota_;
  Stretch stretch_;
  std::exception_ptr output_failure_;  // The one handler thread's, until the client is closed.
  Client client_;
};

}  // namespace

void sub(const SubFlags& flags) {
  if (flags.exec.empty()) require_output();
  Subscriber(flags).run();
}

}  // namespace pssp::cli
