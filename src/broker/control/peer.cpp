#include "broker/control/peer.h"

#include <cstring>

namespace pssp::control {
namespace {

constexpr std::chrono::seconds kLinger{2};
// Beyond this, a transport keeps its own replies back, or a client that pings and never reads could pile them
// up.
constexpr size_t kMaxUnsentRepliesBytes = 64 * kKiB;

}  // namespace

Peer::Peer(const PeerHost& host, Arrival arrival)
    : host_(host),
      id_(arrival.id),
      address_(std::move(arrival.address)),
      place_(std::move(arrival.place)),
      socket_(host.loop.attach(std::move(arrival.socket), *this)),
      deadline_(host.deadlines),
      closed_(arrival.closed) {}

void Peer::close() {
  if (is_closed_) return;
  is_closed_ = true;
  end();
  deadline_.cancel();
  socket_.reset();
  place_.reset();
  closed_.push_back(id_);
  on_closed();
}

void Peer::finish(Duration patience) {
  end();
  if (!input_ended_) socket_->resume_reading();
  socket_->finish_sending();
  deadline_.set(patience, [this] { close(); });
  close_if_finished();
}

void Peer::on_received(std::string_view bytes) {
  if (!ended_) on_input(bytes);
}

void Peer::on_input_ended(int error) {
  input_ended_ = true;
  ended_ ? close_if_finished() : on_hangup(error);
}

void Peer::on_sent(size_t /*bytes*/) {
  if (ended_) close_if_finished();
}

void Peer::end() {
  if (ended_) return;
  ended_ = true;
  on_ending();
}

void Peer::close_if_finished() {
  if (input_ended_ && socket_->unsent_bytes() == 0) close();
}

void FramedPeer::fail(const wire::Error& error, std::string_view detail) {
  if (has_ended()) return;
  if (detail.empty()) detail = error.message;
  if (!transport_ || !transport_->established()) return drop(error.code, detail);
  ByteBuffer frame;
  append_refusal(frame, error);
  send(frame.view());
  say_goodbye(error.code, detail);
}

void FramedPeer::append_refusal(ByteBuffer& out, const wire::Error& error) const {
  wire::append_error(out, error, wire::Severity::fatal);
}

void FramedPeer::drop(std::string_view reason, std::string_view detail) {
  host_.endings.record(host_.loop.now(), stage_, reason, detail, identity());
  close();
}

void FramedPeer::drop_as_lost(int error) {
  drop(messages::reason::kConnectionLost, error == 0 ? "closed by the other side" : std::strerror(error));
}

void FramedPeer::say_goodbye(std::string_view reason, std::string_view detail) {
  host_.endings.record(host_.loop.now(), stage_, reason, detail, identity());
  transport_->close(socket_->output());
  finish(kLinger);
}

void FramedPeer::send_unsealed(std::string_view bytes) {
  socket_->output().append(bytes);
  socket_->flush();
}

void FramedPeer::send(std::string_view frames) {
  transport_->seal(frames, socket_->output());
  socket_->flush();
}

bool FramedPeer::open(std::string_view from_socket) {
  const bool is_open = try_to_open(from_socket);
  if (!is_open) drop_as_unreadable();
  return is_open;
}

bool FramedPeer::try_to_open(std::string_view from_socket) {
  const bool is_open = transport_->open(from_socket, opened_);
  if (transport_->has_output() && socket_->unsent_bytes() < kMaxUnsentRepliesBytes) send({});
  return is_open;
}

void FramedPeer::drop_as_unreadable() {
  const std::string_view reason = transport_->established() ? messages::reason::kBadRecord : kBadHandshake;
  host_.endings.record(host_.loop.now(), stage_, reason, transport_->error(), identity());
  // A TLS alert or a WebSocket's Close frame tells the client what was wrong.
  transport_->close(socket_->output());
  socket_->unsent_bytes() > 0 ? finish(kLinger) : close();
}

std::optional<wire::FrameHeader> FramedPeer::next_header() const {
  if (opened_.size() < wire::kFrameHeaderBytes) return std::nullopt;
  return wire::read_frame_header(opened_.data());
}

std::optional<std::string_view> FramedPeer::next_body(const wire::FrameHeader& header) const {
  if (opened_.size() - wire::kFrameHeaderBytes < header.body_bytes) return std::nullopt;
  return opened_.view().substr(wire::kFrameHeaderBytes, header.body_bytes);
}

}  // namespace pssp::control
