#include "broker/network/mesh_port.h"

#include <algorithm>

namespace pssp::network {

MeshPort::MeshPort(messages::Mesh& mesh, size_t core, messages::MemoryAccount& memory,
                   messages::Counters& counters)
    : memory_(memory), counters_(counters), peers_(mesh.cores()) {
  for (size_t other = 0; other < peers_.size(); ++other) {
    if (other == core) continue;
    peers_[other].out = &mesh.pipe(core, other);
    peers_[other].in = &mesh.pipe(other, core);
  }
}

bool MeshPort::forward_to_broadcast(size_t core, const wire::Content& content) {
  Peer& peer = peers_[core];
  if (peer.broadcast_message != message_) add_forward(peer, content);
  peer.broadcast_message = message_;
  return !peer.out->is_backed_up();
}

bool MeshPort::forward_to_member(size_t core, messages::MemberId member, const wire::Content& content) {
  Peer& peer = peers_[core];
  add_forward(peer, content).member = member;
  return !peer.out->is_backed_up();
}

inline messages::Forward& MeshPort::add_forward(Peer& peer, const wire::Content& content) {
  const size_t bytes = content.encoded.size();
  if (peer.copied_message != message_) {
    peer.copied_message = message_;
    if (peer.batch.contents.size() >= kBatchBytes) send(peer);
    if (peer.batch.contents.empty()) {
      peer.batch.contents.reserve(peer.bytes_guess.with_margin());
      peer.batch.forwards.reserve(peer.forwards_guess.with_margin());
    }
    peer.batch.contents.append(content.encoded);
    memory_.charge(bytes);
    ++counters_.forwarded;
  }
  peer.has_news = true;
  // It is filled where it lies: copying one whose small members have just been written stalls the processor.
  messages::Forward& forward = peer.batch.forwards.emplace_back();
  forward.first = static_cast<uint32_t>(peer.batch.contents.size() - bytes);
  forward.bytes = static_cast<uint32_t>(bytes);
  forward.expiry_seconds = expiry_seconds_;
  forward.has_headers = content.has_headers;
  return forward;
}

void MeshPort::report_missed(size_t core, messages::Missed missed) {
  Peer& peer = peers_[core];
  peer.batch.missed.push_back(missed);
  peer.has_news = true;
}

ChangeNumber MeshPort::announce(const messages::RouteChange& change) {
  for (Peer& peer : peers_) {
    if (peer.out == nullptr) continue;
    peer.batch.changes.push_back(change);
    peer.has_news = true;
  }
  return ++last_change_;
}

ChangeNumber MeshPort::add_barrier() {
  for (Peer& peer : peers_) {
    if (!peer.batch.forwards.empty()) send(peer);
  }
  return announce(messages::Barrier{});
}

bool MeshPort::is_in_force(ChangeNumber change) const {
  return std::all_of(peers_.begin(), peers_.end(),
                     [&](const Peer& peer) { return peer.out == nullptr || peer.confirmed >= change; });
}

bool MeshPort::is_backed_up() const {
  return std::any_of(peers_.begin(), peers_.end(),
                     [](const Peer& peer) { return peer.out != nullptr && peer.out->is_backed_up(); });
}

std::optional<messages::MeshBatch> MeshPort::receive(size_t core) {
  Peer& peer = peers_[core];
  if (peer.in == nullptr) return std::nullopt;
  std::optional<messages::MeshBatch> batch = peer.in->receive();
  if (!batch) return std::nullopt;
  memory_.refund(batch->contents.size());
  peer.confirmed = batch->confirmed;
  peer.applied += batch->changes.size();
  peer.has_news |= !batch->changes.empty();
  return batch;
}

void MeshPort::flush() {
  for (Peer& peer : peers_) {
    if (peer.out == nullptr) continue;
    peer.out->flush();
    // Behind a full pipe the batch goes on growing, so that the backlog is a few large ones.
    if (peer.has_news && !peer.out->is_backed_up()) send(peer);
  }
}

void MeshPort::send(Peer& peer) {
  peer.batch.confirmed = peer.applied;
  peer.bytes_guess.learn(std::min(peer.batch.contents.size(), 2 * kBatchBytes));
  peer.forwards_guess.learn(peer.batch.forwards.size());
  peer.has_news = false;
  peer.out->send(std::exchange(peer.batch, {}));
}

size_t MeshPort::inbound_depth() const {
  size_t depth = 0;
  for (const Peer& peer : peers_) depth += peer.in != nullptr ? peer.in->depth() : 0;
  return depth;
}

}  // namespace pssp::network
