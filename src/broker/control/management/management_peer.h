#pragma once

#include <optional>

#include "broker/control/management/request_queue.h"
#include "broker/control/peer.h"
#include "common/crypto/handshake.h"

namespace pssp::control {

// A connection to the management listener: the signed handshake, then frames.
class ManagementPeer final : public FramedPeer {
 public:
  ManagementPeer(const PeerHost& host, Arrival arrival, const RequestQueue::Services& services,
                 RequestQueue::History& history);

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
  // Returns false if it took no frame.
  bool take_frame();
  std::optional<wire::Error> check_header(const wire::FrameHeader& header) const;
  void watch_input(bool made_progress);

  const RequestQueue::Services& services_;
  RequestQueue::History& history_;
  std::optional<crypto::BrokerHandshake> handshake_;
  std::string service_id_;  // Whatever the peer said, until it is authenticated.
  config::Key service_key_{};
  std::optional<RequestQueue> requests_;
  bool mid_record_ = false;    // Part of a record has arrived.
  bool disconnected_ = false;  // DISCONNECT has arrived.
  bool hung_up_ = false;       // The service has closed its sending side.
  bool paused_ = false;        // The socket is not being read.
};

}  // namespace pssp::control
