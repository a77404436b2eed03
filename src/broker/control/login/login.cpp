#include "broker/control/login/login.h"

#include "common/base/text.h"

namespace pssp::control {
namespace {

// Far above any ClientHello or KEY.
constexpr size_t kMaxQueuedHandshakeBytes = 32 * kKiB;
// Above any handshake and CONNECT together. It is outside the memory budget, so an ordinary login always
// has room; max_pending_logins bounds it.
constexpr size_t kOrdinaryLoginBytes = 8 * kKiB;
// Logins have this part of the memory budget, so that strangers cannot take it from the sessions.
constexpr size_t kLoginsBudgetDivisor = 8;

ByteBuffer make_connack(const messages::Terms& terms, std::optional<uint64_t> last_publish_id) {
  json::Object body{{"connectionId", std::to_string(terms.session)},
                    {"keepAliveSeconds", terms.keep_alive.count()},
                    {"maxPayloadBytes", terms.max_payload_bytes},
                    {"maxUnackedPublishes", terms.max_unacked_publishes},
                    {"maxUnackedBytes", terms.max_unacked_bytes}};
  body.set_if("lastPublishId", last_publish_id);
  ByteBuffer frame;
  wire::append_json_frame(frame, wire::FrameType::connack, body);
  return frame;
}

}  // namespace

Login::Login(const PeerHost& host, Arrival arrival, size_t listener, const Services& services,
             PendingLogins& pending)
    : FramedPeer(host, std::move(arrival), stage::kLogin),
      services_(services),
      pending_(pending),
      listener_(listener),
      security_(host.config().listeners[listener].security),
      timeout_(host.config().limits.login_timeout) {}

Login::~Login() {
  pending_.memory.refund(charged_bytes_);
  pending_.charged_bytes -= charged_bytes_;
}

void Login::start() {
  if (security_ == config::Security::aes_only) return join_queue(pending_.to_greet);
  if (security_ == config::Security::plaintext) {
    transport_.emplace();
    step_ = Step::awaiting_connect;
  }
  wait_for_client();
}

void Login::give_way() {
  if (has_ended()) return close();
  drop(wire::code::kServerBusy, "it had been silent longest, and a new connection needed its room");
}

void Login::stop() {
  if (step_ != Step::admitting) fail(*pending_.stop_error);
}

void Login::join_queue(std::deque<std::weak_ptr<Login>>& queue) {
  stop_waiting_for_client();
  is_queued_ = true;
  queue.push_back(weak_from_this());
}

void Login::wait_for_client() {
  silent_since_ = host_.deadlines.now() - waited_;
  pending_.silent.emplace(std::pair(*silent_since_, id_), this);
  deadline_.set(timeout_ - waited_, [this] {
    fail(wire::code::kAuthenticationTimeout, concat("the login took more than ", timeout_.count(), " s"));
  });
}

void Login::stop_waiting_for_client() {
  if (!silent_since_) return;
  waited_ = host_.deadlines.now() - *silent_since_;
  pending_.silent.erase({*silent_since_, id_});
  silent_since_.reset();
  deadline_.cancel();
}

void Login::on_input(std::string_view bytes) {
  const bool fits = charge(bytes.size());
  if (step_ == Step::admitting) return received_.append(bytes);
  if (!fits)
    return drop(wire::code::kServerBusy, "logins have used up their part of limits.memory_budget_bytes");
  if (step_ != Step::handshake) return read_frames(bytes);
  if (received_.size() + bytes.size() > kMaxQueuedHandshakeBytes)
    return drop(kBadHandshake, "it is too long");
  received_.append(bytes);
  if (!is_queued_) join_queue(pending_.to_continue);
}

bool Login::charge(size_t bytes) {
  input_bytes_ += bytes;
  if (input_bytes_ <= kOrdinaryLoginBytes) return true;
  const size_t excess = input_bytes_ - kOrdinaryLoginBytes - charged_bytes_;
  if (pending_.charged_bytes + excess > pending_.memory.limit_bytes() / kLoginsBudgetDivisor) return false;
  charged_bytes_ += excess;
  pending_.charged_bytes += excess;
  pending_.memory.charge(excess);
  return true;
}

void Login::on_hangup(int error) {
  if (step_ == Step::admitting) return;
  if (step_ != Step::handshake || received_.empty()) return drop_as_lost(error);
  // What it said before it left is the better reason to log, but hanging up must not jump the queue.
  hangup_error_ = error;
}

void Login::on_ending() {
  if (hash_job_) services_.hashes.cancel(*hash_job_);
  if (is_closed()) return;
  // A refused client that stays connected holds room just as a silent one does. finish() replaces the timer.
  stop_waiting_for_client();
  waited_ = {};
  wait_for_client();
}

json::Object Login::identity() const {
  json::Object fields{{"address", address_}, {"security", config::to_string(security_)}};
  if (!connect_.client_id.empty()) fields.set("client_id", connect_.client_id);
  return fields;
}

void Login::work_on_handshake() {
  if (has_ended()) return;
  is_queued_ = false;
  const ByteBuffer bytes = std::move(received_);
  if (security_ == config::Security::aes_only) {
    exchange_keys(bytes.view());
  } else {
    if (!transport_) transport_ = crypto::Transport::tls_server(*host_.settings.listeners[listener_].tls);
    read_frames(bytes.view());
  }
  if (has_ended()) return;
  if (hangup_error_) return drop_as_lost(*hangup_error_);
  if (step_ != Step::verifying) wait_for_client();
}

void Login::exchange_keys(std::string_view bytes) {
  using Progress = crypto::BrokerHandshake::Progress;
  if (!handshake_) {
    handshake_ = std::make_unique<crypto::BrokerHandshake>(crypto::Plane::data,
                                                           *host_.settings.listeners[listener_].static_key);
    send_unsealed(handshake_->hello());
  }
  const Progress progress = handshake_->receive(bytes);
  if (progress == Progress::failed) return drop(kBadHandshake, handshake_->error());
  if (progress == Progress::incomplete) return;
  transport_ = handshake_->take_transport();
  handshake_.reset();
  ByteBuffer ready;
  wire::append_frame(ready, wire::FrameType::ready);
  send(ready.view());
  read_frames(bytes);
}

void Login::read_frames(std::string_view bytes) {
  if (!open(bytes) || !transport_->established()) return;
  if (step_ == Step::handshake) step_ = Step::awaiting_connect;
  if (step_ == Step::awaiting_connect) read_connect();
  if (step_ == Step::verifying && !opened_.empty()) {
    fail(wire::code::kProtocolError, "a client sends nothing between CONNECT and CONNACK");
  }
}

void Login::read_connect() {
  const std::optional<wire::FrameHeader> header = next_header();
  if (!header) return;
  if (header->type != wire::FrameType::connect || header->flags != 0) {
    return fail(wire::code::kProtocolError, "the first frame must be CONNECT, without flags");
  }
  if (header->body_bytes > wire::kMaxConnectBytes) {
    return fail(wire::code::kFrameTooLarge, concat("CONNECT may have ", wire::kMaxConnectBytes, " bytes"));
  }
  const std::optional<std::string_view> body = next_body(*header);
  if (!body) return;
  try {
    connect_ = wire::parse_connect(*body);
  } catch (const json::Error& error) {
    return fail(wire::code::kProtocolError, concat("CONNECT: ", error.what()));
  }
  const size_t frame_bytes = wire::kFrameHeaderBytes + body->size();
  crypto::wipe(opened_.data(), frame_bytes);
  opened_.consume(frame_bytes);
  if (services_.storage.is_overloaded()) return fail(wire::code::kServerBusy, "storage is not keeping up");

  step_ = Step::verifying;
  stop_waiting_for_client();
  services_.storage.find_principal({id_, connect_.client_id}, [weak = weak_from_this()](auto principal) {
    if (const auto self = weak.lock(); self && !self->has_ended()) self->verify(std::move(principal));
  });
}

// An unknown client ID or a wrong username costs a hash too, so that a quick refusal does not give them away.
void Login::verify(messages::PrincipalPtr principal) {
  principal_ = std::move(principal);
  HashJob job{.password = std::move(connect_.password),
              .hash = principal_ ? principal_->password_hash : std::string(),
              .cost = host_.config().passwords.generated};
  hash_job_ = services_.hashes.submit(HashPool::Priority::login, std::move(job),
                                      [this](const HashResult& result) { on_verified(result.verification); });
  if (!hash_job_) fail(wire::code::kServerBusy, "too many passwords are waiting to be checked");
}

void Login::on_verified(auth::Verification verification) {
  hash_job_.reset();
  if (verification == auth::Verification::unavailable) {
    return fail(wire::code::kServerBusy, "there is no memory to check the password");
  }
  const std::string_view fault = !principal_                                 ? "unknown client ID"
                                 : principal_->username != connect_.username ? "wrong username"
                                 : verification != auth::Verification::match ? "wrong password"
                                                                             : "";
  if (!fault.empty()) {
    return fail(wire::make_error(wire::code::kAuthenticationFailed, "wrong client ID, username or password"),
                fault);
  }
  step_ = Step::admitting;
  socket_->detach();
}

void Login::on_detached(UniqueFd socket, ByteBuffer unsent) {
  socket_.reset();
  detached_socket_ = std::move(socket);
  unsent_ = std::move(unsent);
  if (pending_.stop_error) return refuse_detached(*pending_.stop_error);
  if (const uint32_t limit = host_.config().limits.max_connections;
      services_.cores.session_count() >= limit) {
    return refuse_detached(
        wire::make_error(wire::code::kServerBusy, concat("the broker is at its max_connections of ", limit)));
  }
  const uint32_t core = services_.cores.reserve();
  services_.storage.admit({id_, principal_, connect_.producer_id, core},
                          [this, core](auto admission) { on_admission(core, std::move(admission)); });
}

void Login::on_admission(uint32_t core, StorageClient::Admission admission) {
  auto* admitted = std::get_if<messages::Admitted>(&admission);
  if (admitted != nullptr && !pending_.stop_error) return hand_over(core, std::move(*admitted));
  services_.cores.release(core);
  if (admitted == nullptr) return refuse_detached(std::get<wire::Error>(admission));
  services_.storage.tell(messages::Abandon{id_});
  refuse_detached(*pending_.stop_error);
}

void Login::hand_over(uint32_t core, messages::Admitted admitted) {
  const config::Limits& limits = host_.config().limits;
  auto session = std::make_unique<messages::Adopt>();
  session->terms = {.session = id_,
                    .principal = std::move(admitted.principal),
                    .keep_alive = std::chrono::seconds(connect_.keep_alive_seconds),
                    .max_payload_bytes = limits.max_payload_bytes,
                    .max_unacked_publishes = limits.max_unacked_publishes,
                    .max_unacked_bytes = limits.max_unacked_bytes};
  session->socket = std::move(detached_socket_);
  session->transport = std::move(*transport_);
  session->unsent = std::move(unsent_);
  session->greeting = make_connack(session->terms, admitted.last_publish_id);
  session->received = std::move(received_);
  if (log::enabled(log::Level::debug)) log::debug("logged in", identity().set("connection_id", id_));
  services_.cores.hand_over(std::move(session), core, {address_, std::move(place_), security_});
  close();
}

void Login::refuse_detached(const wire::Error& error) {
  socket_ = host_.loop.attach(std::move(detached_socket_), *this);
  send_unsealed(unsent_.view());
  fail(error);
}

}  // namespace pssp::control
