#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "broker/control/peer.h"
#include "common/base/text.h"

namespace pssp::control {

// Owns the peers of one kind of listener, oldest first. A peer that has closed lives on until sweep(), so it
// may close itself from any of its methods.
template <typename T>
class PeerSet {
 public:
  // `stage` is what the log and the metrics call a connection that is refused here.
  PeerSet(const PeerHost& host, AddressCounts& addresses, std::string_view stage)
      : host_(host), addresses_(addresses), stage_(stage) {}

  // The first step for a new connection. If its address has too many, it is closed and nothing is returned.
  std::optional<Arrival> receive(UniqueFd socket, const SocketAddress& from) {
    const uint32_t limit = host_.config().limits.connections_per_address;
    Arrival arrival{++last_id_, std::move(socket), from.numeric().to_string(),
                    addresses_.take_place(from, limit), closed_};
    if (arrival.place) return arrival;
    refuse(std::move(arrival),
           concat("its address has reached limits.connections_per_address (", limit, ')'));
    return std::nullopt;
  }

  // The second step is one of these two.
  template <typename... Extra>
  T& add(Arrival arrival, Extra&&... extra) {
    const uint64_t id = arrival.id;
    auto peer = std::make_shared<T>(host_, std::move(arrival), std::forward<Extra>(extra)...);
    return *peers_.emplace(id, std::move(peer)).first->second;
  }
  void refuse(Arrival arrival, std::string_view why) {
    host_.endings.record(host_.loop.now(), stage_, wire::code::kServerBusy, why,
                         {{"address", std::move(arrival.address)}});
  }

  // Destroys the peers that have closed.
  void sweep() {
    for (const uint64_t id : closed_) peers_.erase(id);
    closed_.clear();
  }

  // How many peers have not closed.
  size_t size() const { return peers_.size() - closed_.size(); }

  // Visits the peers that have not ended.
  template <typename Visitor>
  void for_each(Visitor visit) {
    for (const auto& [id, peer] : peers_) {
      if (!peer->has_ended()) visit(*peer);
    }
  }

  // The oldest wanted peer that has not closed, or null.
  template <typename Predicate>
  T* find_oldest(Predicate wanted) {
    for (const auto& [id, peer] : peers_) {
      if (!peer->is_closed() && wanted(*peer)) return peer.get();
    }
    return nullptr;
  }

 private:
  const PeerHost& host_;
  AddressCounts& addresses_;
  const std::string_view stage_;
  std::map<uint64_t, std::shared_ptr<T>> peers_;  // Shared only so that callbacks can hold weak references.
  std::vector<uint64_t> closed_;
  uint64_t last_id_ = 0;
};

}  // namespace pssp::control
