#include "broker/control/management/management_listener.h"

namespace pssp::control {

ManagementListener::ManagementListener(const PeerHost& host, const RequestQueue::Services& services)
    : services_(services), peers_(host, addresses_, stage::kManagement) {
  if (!host.config().management) return;
  socket_.emplace(host.loop, "management", host.config().management->bind,
                  [this](UniqueFd socket, const auto& from) { on_accepted(std::move(socket), from); });
}

void ManagementListener::on_accepted(UniqueFd socket, const SocketAddress& from) {
  std::optional<Arrival> arrival = peers_.receive(std::move(socket), from);
  if (!arrival) return;
  if (peers_.size() >= kMaxConnections) {
    // Strangers who say nothing, or who stay on after a refusal, must not keep a service out.
    const wire::Error full = wire::make_error(wire::code::kServerBusy, "too many management connections");
    ManagementPeer* stranger = peers_.find_oldest([](const auto& peer) { return !peer.is_authenticated(); });
    if (stranger == nullptr) return peers_.refuse(std::move(*arrival), full.message);
    stranger->has_ended() ? stranger->close() : stranger->fail(full);
  }
  io::probe_when_idle(arrival->socket.get());
  peers_.add(std::move(*arrival), services_, history_);
}

void ManagementListener::poll() {
  peers_.for_each([](ManagementPeer& peer) { peer.poll(); });
  peers_.sweep();
}

void ManagementListener::on_reloaded() {
  peers_.for_each([](ManagementPeer& peer) { peer.check_still_allowed(); });
}

void ManagementListener::stop(const wire::Error& error) {
  if (socket_) socket_->close();
  peers_.for_each([&](ManagementPeer& peer) { peer.fail(error); });
}

}  // namespace pssp::control
