#include "broker/control/management/management_listener.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include "broker/control/listening.h"

namespace pssp::control {
namespace {

// The management plane has no keepalive of its own, and a host that vanished would hold its place for ever.
void probe_when_idle(int socket) {
  constexpr int kOn = 1;
  constexpr int kIdleSeconds = 60;
  setsockopt(socket, SOL_SOCKET, SO_KEEPALIVE, &kOn, sizeof kOn);
  setsockopt(socket, IPPROTO_TCP, TCP_KEEPIDLE, &kIdleSeconds, sizeof kIdleSeconds);
}

}  // namespace

ManagementListener::ManagementListener(Context& context) : context_(context) {
  if (!context.config().management) return;
  acceptor_ =
      start_listening(context, "management", context.config().management->bind,
                      [this](UniqueFd socket, const auto& from) { on_accepted(std::move(socket), from); });
}

void ManagementListener::on_accepted(UniqueFd socket, const SocketAddress& from) {
  if (peers_.size() >= kMaxConnections) {
    // Strangers who say nothing, or who stay on after a refusal, must not keep a service out.
    const wire::Error full = wire::make_error(wire::code::kServerBusy, "too many management connections");
    ManagementPeer* stranger = peers_.find_oldest([](const auto& peer) { return !peer.is_authenticated(); });
    if (stranger == nullptr) {
      return context_.endings.record(context_.now(), stage::kManagement, full.code, full.message,
                                     {{"address", from.numeric().to_string()}});
    }
    stranger->has_ended() ? stranger->close() : stranger->fail(full);
  }
  probe_when_idle(socket.get());
  peers_.add(context_, std::move(socket), from);
}

void ManagementListener::poll() {
  peers_.for_each([](ManagementPeer& peer) { peer.poll(); });
  peers_.sweep();
  context_.figures.management_connections = peers_.size();
}

void ManagementListener::on_reloaded() {
  peers_.for_each([](ManagementPeer& peer) { peer.check_still_allowed(); });
}

void ManagementListener::stop() {
  acceptor_.reset();
  peers_.for_each([this](ManagementPeer& peer) { peer.fail(*context_.stop_error); });
}

}  // namespace pssp::control
