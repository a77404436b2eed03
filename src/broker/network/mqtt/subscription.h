#pragma once

#include "broker/network/mqtt/output.h"
#include "broker/network/session_routes.h"

namespace pssp::network {

// A subscription that gets PUBLISH packets.
class MqttSubscription final : public Subscription {
 public:
  // The options that the core applies. The rest are the persistence thread's.
  struct Options {
    uint32_t identifier = 0;
    bool no_local = false;
  };

  MqttSubscription(uint32_t id, std::string text, SessionRoutes& routes, MqttOutput& output)
      : Subscription(id, routes.queue(), routes.owing_gaps()), output_(output), text_(std::move(text)) {}

  // The Topic Filter as the client wrote it.
  const std::string& text() const { return text_; }
  const Options& options() const { return options_; }
  void set_options(const Options& options) { options_ = options; }

 private:
  bool send(const SharedContent& content, const LiveTraits& traits) override {
    const messages::MqttStamp stamp{.expiry_seconds = traits.expiry_seconds};
    return output_.send(content, stamp, options_.identifier, false) == mqtt::Reason::success;
  }

  bool send_whole(MessageRun& run) override { return output_.send_whole(run, options_.identifier); }

  void send_gap(uint64_t messages) override {
    output_.send_gap({{"filter", text_}, {"reason", "slow_consumer"}, {"messages", messages}});
  }

  bool skips_origin(uint64_t origin) const override {
    return options_.no_local && origin == output_.origin();
  }

  MqttOutput& output_;
  const std::string text_;
  Options options_;
};

}  // namespace pssp::network
