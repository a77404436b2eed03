#include "broker/control/login/login.h"

#include "broker/control/login/mqtt_dialogue.h"
#include "broker/control/login/pssp_dialogue.h"
#include "common/base/text.h"
#include "common/io/acceptor.h"
#include "common/mqtt/websocket/frames.h"

namespace pssp::control {
namespace {

// Far above any ClientHello or KEY.
constexpr size_t kMaxQueuedHandshakeBytes = 32 * kKiB;
// Above any handshake and CONNECT together. It is outside the memory budget, so an ordinary login always
// has room; max_pending_logins bounds it.
constexpr size_t kOrdinaryLoginBytes = 8 * kKiB;
// Logins have this part of the memory budget, so that strangers cannot take it from the sessions.
constexpr size_t kLoginsBudgetDivisor = 8;

std::unique_ptr<Dialogue> make_dialogue(config::Protocol protocol) {
  if (protocol == config::Protocol::pssp) return std::make_unique<PsspDialogue>();
  return std::make_unique<MqttDialogue>();
}

}  // namespace

Login::Login(const PeerHost& host, Arrival arrival, size_t listener, const Services& services,
             PendingLogins& pending)
    : FramedPeer(host, std::move(arrival), stage::kLogin),
      services_(services),
      pending_(pending),
      listener_(listener),
      security_(host.config().listeners[listener].security),
      protocol_(host.config().listeners[listener].protocol),
      dialogue_(make_dialogue(protocol_)),
      timeout_(host.config().limits.login_timeout) {}

Login::~Login() {
  pending_.memory.refund(charged_bytes_);
  pending_.charged_bytes -= charged_bytes_;
}

void Login::start() {
  if (security_ == config::Security::aes_only) return join_queue(pending_.to_greet);
  if (security_ == config::Security::plaintext) {
    transport_.emplace();
    end_handshake();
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
  if (step_ == Step::verifying && has_early_input()) return received_.append(bytes);
  if (step_ != Step::handshake) return read_frames(bytes);
  if (received_.size() + bytes.size() > kMaxQueuedHandshakeBytes) {
    // With TLS 1.3, all that such a client has to say may come on the heels of its handshake.
    if (!dialogue_->allows_early_input()) return drop(kBadHandshake, "it is too long");
    socket_->pause_reading();
  }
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
  if (step_ == Step::admitting || has_early_input()) return;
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
  if (protocol_ != config::Protocol::pssp) fields.set("protocol", config::to_string(protocol_));
  // In MQTT it may come from the User Name, where some clients put their password or token.
  const bool may_be_secret = protocol_ != config::Protocol::pssp && !principal_;
  if (!credentials_.client_id.empty() && !may_be_secret) fields.set("client_id", credentials_.client_id);
  dialogue_->describe(fields);
  return fields;
}

void Login::append_refusal(ByteBuffer& out, const wire::Error& error) const {
  dialogue_->append_refusal(out, error);
}

void Login::work_on_handshake() {
  if (has_ended()) return;
  is_queued_ = false;
  const ByteBuffer bytes = std::move(received_);
  if (bytes.size() > kMaxQueuedHandshakeBytes && !hangup_error_) socket_->resume_reading();
  if (security_ == config::Security::aes_only) {
    exchange_keys(bytes.view());
  } else {
    if (!transport_) transport_ = crypto::Transport::tls_server(*host_.settings.listeners[listener_].tls);
    read_frames(bytes.view());
  }
  if (has_ended()) return;
  if (hangup_error_ && !has_early_input()) return drop_as_lost(*hangup_error_);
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
  bool is_open = try_to_open(bytes);
  if (step_ == Step::handshake && transport_->established()) end_handshake();
  if (is_open && step_ == Step::upgrading) {
    read_upgrade();
    if (has_ended()) return;
    is_open = try_to_open({});
  }
  // A client that need not wait for CONNACK may have said all it has to say, and closed.
  const bool has_finished = !is_open && transport_->closed_by_peer() && dialogue_->allows_early_input();
  if ((is_open || has_finished) && step_ == Step::awaiting_connect) read_connect();
  if (has_ended()) return;
  if (has_early_input()) return socket_->pause_reading();
  if (!is_open) return drop_as_unreadable();
  if (step_ == Step::verifying && !opened_.empty()) {
    fail(wire::code::kProtocolError, "a client sends nothing between CONNECT and CONNACK");
  }
}

void Login::end_handshake() {
  if (protocol_ == config::Protocol::mqtt_websocket) upgrade_ = std::make_unique<mqtt::WebSocketUpgrade>();
  step_ = upgrade_ ? Step::upgrading : Step::awaiting_connect;
}

void Login::read_upgrade() {
  using Progress = mqtt::WebSocketUpgrade::Progress;
  const ByteBuffer request = std::move(opened_);
  std::string_view rest = request.view();
  const Progress progress = upgrade_->receive(rest);
  if (progress == Progress::incomplete) return;
  send(upgrade_->response());
  if (progress == Progress::refused) return say_goodbye(kBadHandshake, upgrade_->error());
  upgrade_.reset();
  auto frames = std::make_unique<mqtt::WebSocketFrames>();
  frames->open(rest, opened_);  // The transport's next open() reports a fault.
  transport_->add_framing(std::move(frames));
  step_ = Step::awaiting_connect;
}

void Login::read_connect() {
  std::optional<wire::OrError<Credentials>> connect = dialogue_->read_connect(opened_);
  if (!connect) return;
  if (const auto* error = std::get_if<wire::Error>(&*connect)) return fail(*error);
  credentials_ = std::get<Credentials>(std::move(*connect));
  if (services_.storage.is_overloaded()) return fail(wire::code::kServerBusy, "storage is not keeping up");
  step_ = Step::verifying;
  stop_waiting_for_client();
  find_principal(credentials_.client_id, &Login::on_first_found);
}

bool Login::has_early_input() const {
  return step_ == Step::verifying && dialogue_->allows_early_input() && !opened_.empty();
}

void Login::find_principal(const std::string& client_id, void (Login::*then)(messages::PrincipalPtr)) {
  services_.storage.find_principal({id_, client_id}, [weak = weak_from_this(), then](auto principal) {
    if (const auto self = weak.lock(); self && !self->has_ended()) (*self.*then)(std::move(principal));
  });
}

// The other is looked up even if the first is the one, so that the time taken does not tell.
void Login::on_first_found(messages::PrincipalPtr principal) {
  principal_ = std::move(principal);
  if (credentials_.other_client_id.empty()) return verify();
  find_principal(credentials_.other_client_id, &Login::on_other_found);
}

void Login::on_other_found(messages::PrincipalPtr principal) {
  if (!has_username(principal_) && (principal || !principal_)) {
    principal_ = std::move(principal);
    credentials_.client_id = credentials_.other_client_id;
  }
  verify();
}

bool Login::has_username(const messages::PrincipalPtr& principal) const {
  return principal && principal->username == credentials_.username;
}

// An unknown client ID or a wrong username costs a hash too, so that a quick refusal does not give them away.
void Login::verify() {
  HashJob job{.password = std::move(credentials_.password),
              .hash = principal_ ? principal_->password_hash : std::string(),
              .cost = host_.config().passwords.generated};
  hash_job_ = services_.hashes.submit(HashPool::Priority::login, std::move(job),
                                      [this](const HashResult& result) { on_verified(result.verification); });
  if (!hash_job_)
    refuse(wire::make_error(wire::code::kServerBusy, "too many passwords are waiting to be checked"));
}

void Login::on_verified(auth::Verification verification) {
  hash_job_.reset();
  if (verification == auth::Verification::unavailable) {
    return refuse(wire::make_error(wire::code::kServerBusy, "there is no memory to check the password"));
  }
  const std::string_view fault = !principal_                                 ? "unknown client ID"
                                 : !has_username(principal_)                 ? "wrong username"
                                 : verification != auth::Verification::match ? "wrong password"
                                                                             : "";
  if (!fault.empty()) {
    return refuse(
        wire::make_error(wire::code::kAuthenticationFailed, "wrong client ID, username or password"), fault);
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
  messages::Admit admit{.session = id_, .verified = principal_};
  if (const auto error = dialogue_->complete_admit(admit, host_.config())) return refuse_detached(*error);
  const uint32_t core = services_.cores.reserve();
  admit.core = core;
  services_.storage.admit(std::move(admit),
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
                    .max_payload_bytes = limits.max_payload_bytes,
                    .max_unacked_publishes = limits.max_unacked_publishes,
                    .max_unacked_bytes = limits.max_unacked_bytes};
  dialogue_->complete_adopt(*session, admitted.last_publish_id);
  if (session->terms.keep_alive.count() == 0) io::probe_when_idle(detached_socket_.get());
  session->socket = std::move(detached_socket_);
  session->transport = std::move(*transport_);
  session->unsent = std::move(unsent_);
  session->opened = std::move(opened_);
  session->received = std::move(received_);
  if (log::enabled(log::Level::debug)) log::debug("logged in", identity().set("connection_id", id_));
  services_.cores.hand_over(std::move(session), core, {address_, std::move(place_), security_, protocol_});
  close();
}

void Login::refuse(const wire::Error& error, std::string_view detail) {
  if (principal_) {
    services_.cores.note_failed_login(*principal_, error.code, detail.empty() ? error.message : detail,
                                      address_);
  }
  fail(error, detail);
}

void Login::refuse_detached(const wire::Error& error) {
  socket_ = host_.loop.attach(std::move(detached_socket_), *this);
  send_unsealed(unsent_.view());
  refuse(error);
}

}  // namespace pssp::control
