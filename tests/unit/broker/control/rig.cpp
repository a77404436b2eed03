#include "unit/broker/control/rig.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <csignal>

namespace pssp::control {
namespace {

constexpr config::Key kDataKey{0, 1};
constexpr config::Key kManagementKey{0, 2};
constexpr config::Key kServiceKey{0, 3};
constexpr config::HashCost kCheapHash{8, 1};

config::Service operator_service() {
  return {.service_id = "operator",
          .ed25519_public_key = crypto::public_key(crypto::KeyType::ed25519, kServiceKey),
          .permissions = {"principal.provision", "principal.delete", "broker.inspect", "broker.operate",
                          "push.deliver"},
          .principal_kinds = {auth::Kind::device},
          .client_id_patterns = {"*"},
          .username_patterns = {"*"}};
}

}  // namespace

ReservedPort::ReservedPort() : socket_(socket(AF_INET, SOCK_STREAM, 0)) {
  const int on = 1;
  setsockopt(socket_.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  const SocketAddress any_port = resolve({"127.0.0.1", 0}).front();
  REQUIRE(bind(socket_.get(), any_port.get(), any_port.size) == 0);
  address_ = io::local_address(socket_.get()).numeric();
}

Rig::Rig(const std::function<void(config::Config&)>& adjust) {
  log::configure(log::Level::error, log::Format::text);
  config::Config config;
  config.listeners = {{.bind = address(Port::plaintext), .security = config::Security::plaintext},
                      {.bind = address(Port::aes_only), .static_private_key = kDataKey}};
  config.management = {.bind = address(Port::management),
                       .static_private_key = kManagementKey,
                       .allowed_services = {operator_service()}};
  config.passwords.generated = kCheapHash;
  if (adjust) adjust(config);
  controller_.emplace("unused.toml", Settings(std::move(config)), io::Backend::epoll,
                      Links{doorbell_, cores_, storage_, hashes_}, signals_, [this] { return now_; });
}

void Rig::turn() {
  if (has_stopped_) return;
  doorbell_.ring();  // So that the turn does not sleep.
  has_stopped_ = !controller_->turn();
}

void Rig::run_until(const std::function<bool()>& done) {
  const Instant give_up = Clock::now() + std::chrono::seconds(30);
  while (!done()) {
    if (Clock::now() > give_up) FAIL("the control thread never got that far");
    turn();
  }
}

void Rig::settle() {
  for (int count = 0; count < 8; ++count) turn();
}

void Rig::pass(Duration time) {
  settle();
  for (const Instant end = now_ + time; now_ < end; turn()) {
    now_ = std::min<Instant>(end, now_ + Deadlines::kLongestSleep);
  }
}

void Rig::pause(Duration time) {
  settle();
  now_ += time;
}

void Rig::send_stop_signal() {
  REQUIRE(raise(SIGTERM) == 0);
  CHECK(expect_order<messages::StopCore>().error.code == "shutting_down");
}

size_t Rig::do_hashes() {
  size_t count = 0;
  while (hashes_.workers(HashPool::Weight::light).front()->do_next_job()) ++count;
  return count;
}

bool Rig::has_request() {
  settle();
  return storage_.requests.depth() > 0;
}

bool Rig::has_order() {
  settle();
  return cores_.control(0).orders.depth() > 0;
}

Caller::Caller(Rig& rig, Rig::Port port) : rig_(rig), port_(port), socket_(socket(AF_INET, SOCK_STREAM, 0)) {
  const int on = 1;
  setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  const SocketAddress broker = resolve(rig.address(port)).front();
  REQUIRE(connect(socket_.get(), broker.get(), broker.size) == 0);
  if (port == Rig::Port::plaintext) transport_.emplace();
  if (port == Rig::Port::management) exchange_keys();
}

void Caller::exchange_keys() {
  rig_.run_until([this] {
    receive();
    return received_.size() >= crypto::kHelloBytes;
  });
  const bool manages = port_ == Rig::Port::management;
  const std::array<config::Key, 1> pins{
      crypto::public_key(crypto::KeyType::x25519, manages ? kManagementKey : kDataKey)};
  std::optional<crypto::ServiceIdentity> service;
  if (manages) service = {"operator", kServiceKey, unix_milliseconds()};
  crypto::ClientHandshake handshake = crypto::answer_hello(received_.view(), pins, service);
  received_.clear();
  send_bytes(handshake.key_message);
  transport_ = std::move(handshake.transport);
  expect(manages ? wire::FrameType::connack : wire::FrameType::ready);
}

void Caller::send(wire::FrameType type, const json::Object& body) {
  ByteBuffer frame;
  wire::append_json_frame(frame, type, body);
  ByteBuffer sealed;
  transport_->seal(frame.view(), sealed);
  send_bytes(sealed.view());
}

void Caller::send_bytes(std::string_view bytes) {
  REQUIRE(::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes));
}

void Caller::hang_up() {
  shutdown(socket_.get(), SHUT_WR);
}

void Caller::vanish() {
  const linger at_once{.l_onoff = 1, .l_linger = 0};
  setsockopt(socket_.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
  socket_.reset();
  rig_.settle();
}

void Caller::receive() {
  std::array<char, 16 * kKiB> buffer{};
  const ssize_t size = recv(socket_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
  if (size <= 0) {
    is_closed_ = size == 0 || errno != EAGAIN;
  } else if (transport_) {
    REQUIRE(transport_->open({buffer.data(), static_cast<size_t>(size)}, frames_));
  } else {
    received_.append({buffer.data(), static_cast<size_t>(size)});
  }
}

json::Object Caller::expect(wire::FrameType type) {
  const auto has_frame = [this] {
    return frames_.size() >= wire::kFrameHeaderBytes &&
           frames_.size() >= wire::kFrameHeaderBytes + wire::read_frame_header(frames_.data()).body_bytes;
  };
  rig_.run_until([&] {
    receive();
    return has_frame() || is_closed_;
  });
  REQUIRE(has_frame());
  const wire::FrameHeader header = wire::read_frame_header(frames_.data());
  const std::string body(frames_.view().substr(wire::kFrameHeaderBytes, header.body_bytes));
  frames_.consume(wire::kFrameHeaderBytes + header.body_bytes);
  REQUIRE_MESSAGE(header.type == type, body);
  return body.empty() ? json::Object() : json::parse_object(body);
}

void Caller::expect_closed() {
  rig_.run_until([this] {
    receive();
    return is_closed_;
  });
  CHECK(frames_.empty());
}

bool Caller::has_heard_nothing() {
  rig_.settle();
  receive();
  return frames_.empty() && !is_closed_;
}

messages::PrincipalPtr make_principal(const std::string& client_id) {
  auth::Principal principal{{.client_id = client_id, .username = "user"}};
  principal.password_hash = auth::hash_password(kPassword, kCheapHash.memory_kib, kCheapHash.passes);
  return std::make_shared<const auth::Principal>(std::move(principal));
}

messages::SessionId send_connect(Rig& rig, Caller& caller, const std::string& client_id) {
  caller.send(wire::FrameType::connect,
              {{"clientId", client_id}, {"username", "user"}, {"password", kPassword}});
  return rig.expect_request<messages::FindPrincipal>().session;
}

void find_principal(Rig& rig, messages::SessionId session, const std::string& client_id) {
  rig.reply(messages::PrincipalFound{session, make_principal(client_id)});
  rig.settle();
}

messages::Admit verify_password(Rig& rig) {
  REQUIRE(rig.do_hashes() == 1);
  return rig.expect_request<messages::Admit>();
}

std::unique_ptr<messages::Adopt> log_in(Rig& rig, Caller& caller, const std::string& client_id) {
  find_principal(rig, send_connect(rig, caller, client_id), client_id);
  const messages::Admit admit = verify_password(rig);
  rig.reply(messages::Admitted{admit.session, std::make_shared<auth::PackedPrincipal>(*admit.verified)});
  return rig.expect_order<std::unique_ptr<messages::Adopt>>();
}

}  // namespace pssp::control
