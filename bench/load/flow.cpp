#include "bench/load/commands.h"
#include "bench/load/fleet.h"
#include "bench/load/histogram.h"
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

uint64_t burst_size(const Options& options) {
  if (options.burst > 0) return options.burst;
  const uint64_t share = options.window / std::max<uint64_t>(options.publishers, 4);
  return std::max<uint64_t>(std::min(share, kBurstBytes / options.payload_bytes), 1);
}

// Publishers, subscribers, and the count of what passes between them.
class Flow final : private Observer {
 public:
  explicit Flow(const Options& options)
      : options_(options),
        fleet_(options, *this),
        copies_(options.group.empty() ? options.subscribers : std::min<uint64_t>(options.subscribers, 1)),
        burst_(burst_size(options)),
        payload_(crypto::random_bytes(options.payload_bytes)),
        first_number_(Stamp::read(payload_.data()).number) {}

  json::Object run() {
    connect();
    start_ = Clock::now();
    if (options_.messages > 0) {
      measured_from_ = start_;
      begin_ = mark();
      total_ = options_.messages;
      drain(kNever);
      end_ = mark();
    } else {
      measured_from_ = start_ + options_.warm_up;
      const Instant end = measured_from_ + options_.measured;
      if (options_.rate > 0) total_ = due_by(end);
      send_until(measured_from_);
      begin_ = mark();
      send_until(end);
      end_ = mark();
      drain(options_.rate > 0 ? end + kOvertime : end);
    }
    if (is_settled()) fleet_.leave();
    return report();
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

  void connect() {
    const std::string run = concat("bench-", first_number_ % 1'000'000);
    for (size_t index = 0; index < options_.subscribers; ++index) {
      subscribers_.push_back(&fleet_.add({.name = concat(run, "-s", index),
                                          .subscribes = true,
                                          .bystanders = index == 0 ? options_.bystanders : 0}));
      // The first creates what the others share, such as a stream.
      if (index == 0) fleet_.await_ready();
    }
    for (size_t index = 0; index < options_.publishers; ++index) {
      const size_t topic = index % options_.topics;
      publishers_.push_back({&fleet_.add({.name = concat(run, "-p", index)}), topic, topic});
    }
    for (size_t index = 0; index < options_.topics; ++index) {
      topics_.push_back(concat(options_.prefix, publishers_[0].client->separator(), index));
    }
    fleet_.await_ready();
  }

  Mark mark() const { return {fleet_.usage(), delivered_, confirmed_}; }

  Instant due_time(uint64_t index) const {
    const std::chrono::duration<double> offset(static_cast<double>(index) /
                                               static_cast<double>(options_.rate));
    return start_ + std::chrono::ceil<Duration>(offset);
  }

  uint64_t due_by(Instant time) const {
    return static_cast<uint64_t>(in_seconds(time - start_) * static_cast<double>(options_.rate)) + 1;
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
    const bool paced = options_.rate > 0;
    const uint64_t due = paced ? std::min(due_by(Clock::now()), total_) : total_;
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
      for (uint64_t index = 0; index < count; ++index)
        publish(publisher, paced ? due_time(sent_.count) : start_);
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
    while (fleet_.now() < end) fleet_.turn(std::min(offer(), end));
  }

  bool is_settled() const {
    return sent_.count == total_ && delivered_ >= total_ * copies_ && confirmed_ == total_ * options_.qos;
  }

  // Sends the rest, until `last_send` at the latest, and waits for it.
  void drain(Instant last_send) {
    Instant deadline = Clock::now() + options_.patience;
    while (fleet_.now() < deadline) {
      if (fleet_.now() >= last_send && sent_.count < total_) {
        if (options_.rate > 0) unsent_ = total_ - sent_.count;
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
    if (options_.rate > 0 && stamp.due >= measured_from_) latency_.record(Clock::now() - stamp.due);
  }

  void on_confirmed(uint64_t publishes) override { confirmed_ += publishes; }

  bool everything_arrived_once() const {
    Tally together;
    for (const Client* subscriber : subscribers_) {
      if (options_.group.empty() && subscriber->received != sent_) return false;
      together.count += subscriber->received.count;
      together.fingerprint += subscriber->received.fingerprint;
    }
    return is_settled() && (options_.group.empty() || copies_ == 0 || together == sent_);
  }

  std::string_view bottleneck() const {
    const double seconds = in_seconds(end_.usage.at - begin_.usage.at);
    const double server = in_seconds(end_.usage.server_cpu - begin_.usage.server_cpu) / seconds;
    const double generator = in_seconds(end_.usage.generator_cpu - begin_.usage.generator_cpu) / seconds;
    if (generator >= kSaturated) return server >= kSaturated ? "both" : "generator";
    return server >= kSaturated || options_.server_pid == 0 ? "server" : "waiting";
  }

  json::Object report() const {
    // A message counts once it is both delivered and, at QoS 1, confirmed.
    const auto finished = [&](const Mark& mark) {
      if (copies_ == 0) return mark.confirmed;
      return options_.qos == 0 ? mark.delivered : std::min(mark.delivered, mark.confirmed * copies_);
    };
    const auto messages = static_cast<double>(finished(end_) - finished(begin_));
    json::Object report{{"complete", everything_arrived_once()},
                        {"sent", sent_.count},
                        {"confirmed", confirmed_},
                        {"delivered", delivered_},
                        {"expected", sent_.count * copies_},
                        {"perSecond", messages / in_seconds(end_.usage.at - begin_.usage.at)}};
    report_usage(begin_.usage, end_.usage, report);
    if (options_.server_pid != 0 && messages > 0) {
      report.set("serverNanosecondsPerMessage",
                 in_seconds(end_.usage.server_cpu - begin_.usage.server_cpu) * 1e9 / messages);
    }
    if (options_.rate == 0) return report.set("bottleneck", bottleneck());
    return report.set("unsent", unsent_)
        .set("samples", latency_.count())
        .set("microseconds", latency_.to_json());
  }

  const Options& options_;
  Fleet fleet_;
  const uint64_t copies_;  // Deliveries for each message.
  const uint64_t burst_;
  std::string payload_;
  const uint64_t first_number_;  // Random, to tell this run's messages from others.
  std::vector<std::string> topics_;
  std::vector<Publisher> publishers_;
  std::vector<Client*> subscribers_;
  size_t turns_ = 0;

  Instant start_;
  Instant measured_from_;
  uint64_t total_ = UINT64_MAX;
  uint64_t unsent_ = 0;  // Due, but given up.
  Tally sent_;
  uint64_t delivered_ = 0;
  uint64_t confirmed_ = 0;
  Mark begin_;
  Mark end_;
  Histogram latency_;
};

}  // namespace

json::Object run_flow(const Options& options) {
  return Flow(options).run();
}

}  // namespace pssp::bench
