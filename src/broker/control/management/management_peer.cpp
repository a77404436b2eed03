#include "broker/control/management/management_peer.h"

#include "common/base/text.h"

namespace pssp::control {
namespace {

constexpr uint64_t kMaxClockSkewMs = 30'000;
// A service that leaves this much unread has no more of its requests taken.
constexpr size_t kMaxUnsentResponseBytes = 256 * kKiB;

wire::Error not_authenticated_error() {
  return wire::make_error(wire::code::kManagementAuthenticationFailed,
                          "the service is unknown or disabled, or its key does not match");
}

}  // namespace

ManagementPeer::ManagementPeer(const PeerHost& host, Arrival arrival, const RequestQueue::Services& services,
                               RequestQueue::History& history)
    : FramedPeer(host, std::move(arrival), stage::kManagement),
      services_(services),
      history_(history),
      handshake_(std::in_place, crypto::Plane::management, *host.settings.management_key) {
  send_unsealed(handshake_->hello());
  deadline_.set(host.config().management->authentication_timeout, [this] {
    fail(wire::code::kAuthenticationTimeout, "no signed KEY came within authentication_timeout_seconds");
  });
}

json::Object ManagementPeer::identity() const {
  json::Object fields{{"address", address_}};
  if (!service_id_.empty()) fields.set("service_id", service_id_);
  return fields;
}

void ManagementPeer::on_input(std::string_view bytes) {
  if (handshake_) {
    using Progress = crypto::BrokerHandshake::Progress;
    const Progress progress = handshake_->receive(bytes);
    if (progress == Progress::failed) return drop(kBadHandshake, handshake_->error());
    if (progress == Progress::incomplete) return;
    authenticate();
    // That was public-key work, and a thousand more strangers may be waiting for theirs.
    host_.loop.end_turn_early();
  }
  if (has_ended() || disconnected_ || bytes.empty()) return;
  const size_t opened_before = opened_.size();
  if (open(bytes)) mid_record_ = opened_.size() == opened_before;
}

void ManagementPeer::on_hangup(int error) {
  if (error != 0 || !is_authenticated()) return drop_as_lost(error);
  hung_up_ = true;  // It may have closed only its sending side, and be waiting for its answers.
}

void ManagementPeer::authenticate() {
  transport_ = handshake_->take_transport();
  service_id_ = handshake_->service_id();
  const config::Service* service = host_.settings.find_service(service_id_);
  // Some key is always tried, so that the time taken does not tell which services exist.
  static const config::Key kDecoyKey = crypto::public_key(crypto::KeyType::ed25519, crypto::random_key());
  service_key_ = service != nullptr ? service->ed25519_public_key : kDecoyKey;
  const bool is_signed = handshake_->is_signed_by(service_key_);
  const uint64_t signed_ms = handshake_->signed_unix_ms();
  handshake_.reset();

  if (service == nullptr) return fail(not_authenticated_error(), "unknown service");
  if (!is_signed) return fail(not_authenticated_error(), "bad signature");
  if (!service->enabled) return fail(not_authenticated_error(), "disabled service");
  const uint64_t now_ms = unix_milliseconds();
  if (const uint64_t skew_ms = std::max(now_ms, signed_ms) - std::min(now_ms, signed_ms);
      skew_ms > kMaxClockSkewMs) {
    return fail(
        wire::code::kManagementClockSkew,
        concat("the service's clock is ", skew_ms / 1000, " s ", signed_ms > now_ms ? "ahead of" : "behind",
               " the broker's, and at most ", kMaxClockSkewMs / 1000, " s are allowed"));
  }

  deadline_.cancel();
  requests_.emplace(services_, history_, service_id_, [this](std::string_view frames) { send(frames); });
  ByteBuffer connack;
  wire::append_json_frame(connack, wire::FrameType::connack,
                          {{"serviceId", service_id_}, {"permissions", service->permissions}});
  send(connack.view());
}

void ManagementPeer::check_still_allowed() {
  if (!is_authenticated()) return;
  const config::Service* service = host_.settings.find_enabled_service(service_id_);
  if (service == nullptr) return fail(not_authenticated_error(), "the service has been disabled or removed");
  if (service->ed25519_public_key != service_key_)
    fail(not_authenticated_error(), "the service's key has changed");
}

void ManagementPeer::poll() {
  if (!is_authenticated()) return;
  requests_->poll();
  bool made_progress = false;
  while (can_take_frames() && take_frame()) {
    made_progress = true;
    requests_->poll();
  }
  if (has_ended()) return;
  if (requests_->is_empty() && (disconnected_ || (hung_up_ && can_take_frames()))) {
    return say_goodbye(messages::reason::kDisconnect);
  }
  watch_input(made_progress);
}

bool ManagementPeer::can_take_frames() const {
  return !disconnected_ && !requests_->is_full() && socket_->unsent_bytes() < kMaxUnsentResponseBytes;
}

// A request that has begun to arrive must arrive whole in time. An idle session may stay.
void ManagementPeer::watch_input(bool made_progress) {
  const bool must_pause = !can_take_frames();
  if (!hung_up_ && paused_ != must_pause) {
    paused_ = must_pause;
    must_pause ? socket_->pause_reading() : socket_->resume_reading();
  }
  const bool is_waiting_for_rest = !must_pause && (mid_record_ || !opened_.empty());
  if (made_progress || !is_waiting_for_rest) deadline_.cancel();
  if (!is_waiting_for_rest || deadline_.is_set()) return;
  deadline_.set(host_.config().management->request_timeout, [this] {
    fail(wire::code::kRequestTimeout,
         "a request did not arrive whole within request_timeout_seconds; the outcome of unanswered requests "
         "is unknown, and a retry is safe");
  });
}

std::optional<wire::Error> ManagementPeer::check_header(const wire::FrameHeader& header) const {
  using wire::FrameType;
  if (const uint32_t limit = host_.config().management->max_request_bytes; header.body_bytes > limit) {
    return wire::make_error(wire::code::kFrameTooLarge, concat("a frame is over max_request_bytes, ", limit));
  }
  const bool is_known = header.type == FrameType::request ||
                        (header.type == FrameType::ping && header.body_bytes <= wire::kMaxPingBytes) ||
                        (header.type == FrameType::disconnect && header.body_bytes == 0);
  if (is_known && header.flags == 0) return std::nullopt;
  return wire::make_error(wire::code::kProtocolError,
                          "the management plane takes only well-formed REQUEST, PING and DISCONNECT frames");
}

bool ManagementPeer::take_frame() {
  const std::optional<wire::FrameHeader> header = next_header();
  if (!header) return false;
  if (const std::optional<wire::Error> error = check_header(*header)) {
    fail(*error);
    return false;
  }
  const std::optional<std::string_view> body = next_body(*header);
  if (!body) return false;
  if (header->type == wire::FrameType::disconnect) {
    disconnected_ = true;
  } else if (header->type == wire::FrameType::ping) {
    ByteBuffer pong;
    wire::append_frame(pong, wire::FrameType::pong, *body);
    send(pong.view());
  } else {
    try {
      requests_->add(wire::parse_request(*body));
    } catch (const json::Error& error) {
      fail(wire::code::kProtocolError, error.what());
      return false;
    }
  }
  opened_.consume(wire::kFrameHeaderBytes + body->size());
  return true;
}

}  // namespace pssp::control
