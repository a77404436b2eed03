// Subscribers that catch up on what an earlier run stored.

#include "bench/load/commands.h"
#include "bench/load/fleet.h"
#include "common/base/text.h"

namespace pssp::bench {
namespace {

class Replay final : private Observer {
 public:
  explicit Replay(const Options& options) : options_(options), fleet_(options, *this) {}

  json::Object run() {
    const Usage before = fleet_.usage();
    const std::string run = run_name();
    std::vector<Client*> subscribers;
    subscribers.reserve(options_.subscribers);
    for (size_t index = 0; index < options_.subscribers; ++index) {
      subscribers.push_back(&fleet_.add({.name = concat(run, "-s", index), .subscribes = true}));
    }
    fleet_.await_ready();
    const uint64_t expected = options_.messages * options_.subscribers;
    while (delivered_ < expected && fleet_.now() < last_progress_ + options_.patience) {
      fleet_.turn(last_progress_ + options_.patience);
    }
    const Usage after = fleet_.usage();
    fleet_.leave();

    Tally stored;
    for (uint64_t index = 0; index < options_.messages; ++index) stored.add(first_number_ + index);
    const auto has_all = [&](const Client* subscriber) { return subscriber->received == stored; };
    json::Object report{{"complete", std::ranges::all_of(subscribers, has_all)},
                        {"delivered", delivered_},
                        {"expected", expected},
                        {"perSecond", static_cast<double>(delivered_) / in_seconds(after.at - before.at)}};
    report_usage(before, after, report);
    return report;
  }

 private:
  void on_message(Client& subscriber, std::string_view payload) override {
    if (payload.size() != options_.payload_bytes) return;
    const uint64_t number = Stamp::read(payload.data()).number;
    if (delivered_ == 0) first_number_ = number;
    subscriber.received.add(number);
    ++delivered_;
    last_progress_ = fleet_.now();
  }

  void on_confirmed(uint64_t /*publishes*/) override {}

  const Options& options_;
  Fleet fleet_;
  uint64_t first_number_ = 0;  // A run with one publisher stores consecutive numbers.
  uint64_t delivered_ = 0;
  Instant last_progress_ = Clock::now();
};

}  // namespace

json::Object run_replay(const Options& options) {
  return Replay(options).run();
}

}  // namespace pssp::bench
