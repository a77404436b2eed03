#pragma once

#include <optional>

#include "broker/control/management/request_queue.h"
#include "broker/control/peer.h"
#include "common/crypto/handshake.h"

namespace pssp::control {

// A connection to the management listener: the signed handshake, then frames.
class ManagementPeer final : public FramedPeer {
 public:
  ManagementPeer(Context& context, Arrival arrival);

  // Each turn.
  void poll();
  // After a reload: ends the session unless its service is still enabled, with the same key.
  void check_still_allowed();
  bool is_authenticated() const { return requests_.has_value(); }

 private:
  void on_input(std::string_view bytes) override;
  void on_hangup(int error) override;
  void on_ending() override { requests_.reset(); }
  json::Object identity() const override;

  void authenticate();
  bool can_take_frames() const;
  // False if it took none.
  bool take_frame();
  std::optional<wire::Error> check_header(const wire::FrameHeader& header) const;
  void watch_input(bool made_progress);

  std::optional<crypto::BrokerHandshake> handshake_;
  std::string service_id_;  // A stranger's claim, until it is authenticated.
  config::Key service_key_{};
  std::optional<RequestQueue> requests_;
  bool mid_record_ = false;
  bool disconnected_ = false;
  bool hung_up_ = false;
  bool paused_ = false;
};

}  // namespace pssp::control
