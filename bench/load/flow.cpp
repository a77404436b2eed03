#include "bench/load/commands.h"
#include "bench/load/devices.h"
#include "bench/load/fleet.h"
#include "bench/load/histogram.h"
#include "bench/load/search.h"
#include "common/base/failure.h"
#include "common/base/text.h"

namespace pssp::bench {
namespace {

// One write of a publisher, and all writes of a turn. Small enough that the server and the generator work at
// the same time, on different parts of the window.
constexpr size_t kBurstBytes = 56 * kKiB;
constexpr size_t kTurnBytes = 2 * kBurstBytes;
constexpr size_t kMaxUnsentBytes = kMiB;
// How long a paced run that is behind may go on sending after its end.
constexpr std::chrono::seconds kOvertime{1};
// A side that used this much of its CPU is what limits the rate.
constexpr double kSaturated = 0.9;
// Publishers that are connecting at one time. It is below the shortest listen queue of a peer, Mosquitto's.
constexpr size_t kMaxConnecting = 96;

uint64_t burst_size(const Options& options) {
  if (options.burst > 0) return options.burst;
  const uint64_t share = options.window / std::max<uint64_t>(options.publishers, 4);
  return std::max<uint64_t>(std::min(share, kBurstBytes / options.payload_bytes), 1);
}

bool is_broadcast(const Options& options) {
  return options.group.empty() && !options.pairs;
}

// Publishers, subscribers, and the count of what passes between them.
class Flow final : private Observer {
 public:
  explicit Flow(const Options& options)
      : options_(options),
        devices_(read_devices(options, options.publishers)),
        fleet_(options, *this),
        copies_(is_broadcast(options) ? options.subscribers : std::min<uint64_t>(options.subscribers, 1)),
        burst_(burst_size(options)),
        payload_(crypto::random_bytes(options.payload_bytes)),
        first_number_(Stamp::read(payload_.data()).number) {}

  json::Object run() {
    connect();
    begin_stretch(options_.rate);
    options_.messages > 0 ? send_exactly(options_.messages) : send_for(options_.warm_up, options_.measured);
    const Trial first = outcome();
    json::Object figures = first.report;
    if (options_.p99_limit_milliseconds > 0 && is_settled()) {
      find_highest_rate(first, [this](uint64_t rate) { return try_rate(rate); }, figures);
    }
    if (is_settled()) fleet_.leave();

    json::Object report{{"complete", everything_arrived_once()},
                        {"sent", sent_.count},
                        {"confirmed", confirmed_},
                        {"delivered", delivered_},
                        {"expected", sent_.count * copies_}};
    for (const auto& [name, figure] : figures.members()) report.set(name, figure);
    return report;
  }

 private:
  struct Publisher {
    Client* client;
    size_t first_topic;
    size_t next_topic;
  };

  struct Mark {
    Usage usage;
    uint64_t delivered = 0;
    uint64_t confirmed = 0;
  };

  // Sending at one rate. A search has several, on the same connections.
  struct Stretch {
    uint64_t rate = 0;         // 0 is as fast as the windows allow.
    uint64_t sent_before = 0;  // In earlier stretches.
    Instant start;
    Instant measured_from;
    uint64_t unsent = 0;  // Due, but given up.
    uint64_t late = 0;    // Deliveries that took longer than --p99-under.
    uint64_t max_late = UINT64_MAX;
    Mark begin;
    Mark end;
    Histogram latency;
    Histogram lag;  // From when a message was due until the generator wrote it.
  };

  void connect() {
    const std::string run = run_name();
    for (size_t index = 0; index < options_.subscribers; ++index) {
      subscribers_.push_back(&fleet_.add({.name = concat(run, "-s", index),
                                          .subscribes = true,
                                          .leaf = options_.pairs ? concat(options_.stem, index) : "",
                                          .bystanders = index == 0 ? options_.bystanders : 0}));
      // The first creates what the others share, such as a stream.
      if (index == 0) fleet_.await_ready();
    }
    for (size_t index = 0; index < options_.publishers; ++index) {
      const size_t topic = index % options_.topics;
      const Credentials* own = devices_.empty() ? nullptr : &devices_[index];
      publishers_.push_back(
          {&fleet_.add({.name = concat(run, "-p", index), .credentials = own}), topic, topic});
      fleet_.await_ready(kMaxConnecting);
    }
    for (size_t index = 0; index < options_.topics; ++index) {
      topics_.push_back(concat(options_.prefix, publishers_[0].client->separator(), options_.stem, index));
    }
    fleet_.await_ready();
  }

  void begin_stretch(uint64_t rate) {
    stretch_ = {.rate = rate, .sent_before = sent_.count};
    stretch_.start = Clock::now();
  }

  void send_exactly(uint64_t messages) {
    stretch_.measured_from = stretch_.start;
    stretch_.begin = mark();
    total_ = messages;
    drain(kNever);
    stretch_.end = mark();
  }

  void send_for(Duration warm_up, Duration measured) {
    stretch_.measured_from = stretch_.start + warm_up;
    const Instant end = stretch_.measured_from + measured;
    total_ = is_paced() ? due_by(end) : UINT64_MAX;
    send_until(stretch_.measured_from);
    stretch_.begin = mark();
    send_until(end);
    stretch_.end = mark();
    drain(is_paced() && !has_failed() ? end + kOvertime : fleet_.now());
  }

  // Ends as soon as more than a hundredth of all its messages are late, so that little backlog builds up.
  Trial try_rate(uint64_t rate) {
    if (!is_settled()) throw Failure(concat("messages were lost at ", stretch_.rate, " a second"));
    const Duration length =
        rate == options_.rate ? std::max(options_.measured, options_.trial) : options_.trial;
    begin_stretch(rate);
    stretch_.max_late = (due_by(stretch_.start + length) - sent_.count) * copies_ / 100;
    send_for(Duration::zero(), length);
    return outcome();
  }

  bool is_paced() const { return stretch_.rate > 0; }
  bool has_failed() const { return stretch_.late > stretch_.max_late; }
  Mark mark() const { return {fleet_.usage(), delivered_, confirmed_}; }

  Instant due_time(uint64_t index) const {
    const std::chrono::duration<double> offset(static_cast<double>(index - stretch_.sent_before) /
                                               static_cast<double>(stretch_.rate));
    return stretch_.start + std::chrono::ceil<Duration>(offset);
  }

  uint64_t due_by(Instant time) const {
    const double due = in_seconds(time - stretch_.start) * static_cast<double>(stretch_.rate);
    return stretch_.sent_before + static_cast<uint64_t>(due) + 1;
  }

  // How many more may be on their way to the subscribers. Nothing acknowledges QoS 0, so there the window is
  // the subscriber's; at QoS 1 each connection on the way has one.
  uint64_t delivery_credit() const {
    if (copies_ == 0) return UINT64_MAX;
    const uint64_t receivers = options_.subscribers / copies_;
    const uint64_t limit = options_.window * (options_.qos == 0 ? 1 : options_.publishers + receivers);
    return std::max(limit + (delivered_ / copies_), sent_.count) - sent_.count;
  }

  // Writes what is due and has credit. Returns when to come back, unless input comes first.
  Instant offer() {
    const bool paced = is_paced();
    const Instant now = paced ? Clock::now() : stretch_.start;
    const uint64_t due = paced ? std::min(due_by(now), total_) : total_;
    size_t passed_over = 0;
    for (size_t bytes = 0; sent_.count < due;) {
      if (bytes >= kTurnBytes) return fleet_.now();
      const uint64_t count = std::min(burst_, due - sent_.count);
      if (delivery_credit() < count || passed_over == publishers_.size()) return kNever;
      Publisher& publisher = publishers_[turns_++ % publishers_.size()];
      if (publisher.client->unconfirmed + count > options_.window ||
          publisher.client->unsent_bytes() > kMaxUnsentBytes) {
        ++passed_over;
        continue;
      }
      if (paced && now >= stretch_.measured_from) stretch_.lag.record(now - due_time(sent_.count));
      for (uint64_t index = 0; index < count; ++index) {
        publish(publisher, paced ? due_time(sent_.count) : now);
      }
      publisher.client->unconfirmed += count * options_.qos;
      bytes += count * payload_.size();
      passed_over = 0;
    }
    return paced && sent_.count < total_ ? due_time(sent_.count) : kNever;
  }

  void publish(Publisher& publisher, Instant due) {
    const uint64_t number = first_number_ + sent_.count;
    Stamp{number, due}.write(payload_.data());
    publisher.client->publish(topics_[publisher.next_topic], payload_);
    sent_.add(number);
    publisher.next_topic += publishers_.size();
    if (publisher.next_topic >= topics_.size()) publisher.next_topic = publisher.first_topic;
  }

  void send_until(Instant end) {
    while (fleet_.now() < end && !has_failed()) fleet_.turn(std::min(offer(), end));
  }

  bool is_settled() const {
    return sent_.count == total_ && delivered_ >= total_ * copies_ && confirmed_ == total_ * options_.qos;
  }

  // Sends the rest, until `last_send` at the latest, and waits for it.
  void drain(Instant last_send) {
    Instant deadline = Clock::now() + options_.patience;
    while (fleet_.now() < deadline) {
      if (fleet_.now() >= last_send && sent_.count < total_) {
        if (is_paced()) stretch_.unsent = total_ - sent_.count;
        total_ = sent_.count;
      }
      if (is_settled()) return;
      const uint64_t progress = delivered_ + confirmed_;
      fleet_.turn(std::min(offer(), deadline));
      if (delivered_ + confirmed_ > progress) deadline = fleet_.now() + options_.patience;
    }
  }

  void on_message(Client& subscriber, std::string_view payload) override {
    if (payload.size() != payload_.size()) return;
    const Stamp stamp = Stamp::read(payload.data());
    // A group may still be owed the messages of an earlier run.
    if (stamp.number - first_number_ >= sent_.count) return;
    subscriber.received.add(stamp.number);
    ++delivered_;
    if (!is_paced() || stamp.due < stretch_.measured_from) return;
    const Duration latency = Clock::now() - stamp.due;
    stretch_.latency.record(latency);
    if (latency > std::chrono::milliseconds(options_.p99_limit_milliseconds)) ++stretch_.late;
  }

  void on_confirmed(uint64_t publishes) override { confirmed_ += publishes; }

  bool everything_arrived_once() const {
    Tally together;
    for (const Client* subscriber : subscribers_) {
      if (is_broadcast(options_) && subscriber->received != sent_) return false;
      together.count += subscriber->received.count;
      together.fingerprint += subscriber->received.fingerprint;
    }
    return is_settled() && (is_broadcast(options_) || copies_ == 0 || together == sent_);
  }

  std::string_view bottleneck() const {
    const Usage& from = stretch_.begin.usage;
    const Usage& to = stretch_.end.usage;
    const double seconds = in_seconds(to.at - from.at);
    const double server = in_seconds(to.server_cpu - from.server_cpu) / seconds;
    const double generator = in_seconds(to.generator_cpu - from.generator_cpu) / seconds;
    if (generator >= kSaturated) return server >= kSaturated ? "both" : "generator";
    return server >= kSaturated || options_.server_pid == 0 ? "server" : "waiting";
  }

  Trial outcome() const {
    const bool passed = stretch_.unsent == 0 && stretch_.late <= stretch_.latency.count() / 100;
    return {stretch_.rate, passed, stretch_report()};
  }

  json::Object stretch_report() const {
    // A message counts once it is both delivered and, at QoS 1, confirmed.
    const auto finished = [&](const Mark& mark) {
      if (copies_ == 0) return mark.confirmed;
      return options_.qos == 0 ? mark.delivered : std::min(mark.delivered, mark.confirmed * copies_);
    };
    const auto messages = static_cast<double>(finished(stretch_.end) - finished(stretch_.begin));
    const Usage& from = stretch_.begin.usage;
    const Usage& to = stretch_.end.usage;
    json::Object report{{"perSecond", messages / in_seconds(to.at - from.at)}};
    report_usage(from, to, report);
    if (options_.server_pid != 0 && messages > 0) {
      report.set("serverNanosecondsPerMessage", in_seconds(to.server_cpu - from.server_cpu) * 1e9 / messages);
    }
    report.set("bottleneck", bottleneck());
    if (!is_paced()) return report;
    return report.set("unsent", stretch_.unsent)
        .set("lagMicroseconds", in_seconds(stretch_.lag.percentile(99)) * 1e6)
        .set("samples", stretch_.latency.count())
        .set("microseconds", stretch_.latency.to_json());
  }

  const Options& options_;
  const std::vector<Credentials> devices_;
  Fleet fleet_;
  const uint64_t copies_;  // Deliveries for each message.
  const uint64_t burst_;
  std::string payload_;
  const uint64_t first_number_;  // Random, to tell this run's messages from others.
  std::vector<std::string> topics_;
  std::vector<Publisher> publishers_;
  std::vector<Client*> subscribers_;
  size_t turns_ = 0;

  uint64_t total_ = 0;  // What will have been sent when the stretch is over.
  Tally sent_;
  uint64_t delivered_ = 0;
  uint64_t confirmed_ = 0;
  Stretch stretch_;
};

}  // namespace

json::Object run_flow(const Options& options) {
  return Flow(options).run();
}

}  // namespace pssp::bench
