#include "client/login.h"

#include "client/errors.h"
#include "common/base/text.h"

namespace pssp::client {
namespace {

constexpr std::string_view kHelloStart = "PSSP";

Error unanswered(const Link& link) {
  return {code::kConnectionFailed, concat(link.peer(),
                                          " accepted the connection but did not answer in time; check "
                                          "the port, and that security matches the listener's")};
}

Error wrong_listener(const Link& link, std::string_view problem) {
  return {code::kWrongListener, concat(link.peer(), ": ", problem, "; check the port and security")};
}

void run_handshake(Link& link, const std::vector<crypto::Key>& pins,
                   std::optional<crypto::ServiceIdentity> service, Patience patience) {
  ByteBuffer& received = link.received();
  while (received.size() < crypto::kHelloBytes) {
    if (!kHelloStart.starts_with(received.view().substr(0, kHelloStart.size()))) {
      throw wrong_listener(link, "the peer is no aes-only PSSP listener");
    }
    if (link.is_lost() && received.empty()) {
      // A TLS or plaintext listener waits for the client to speak first, and then hangs up.
      throw Error(
          code::kConnectionLost,
          concat(link.peer(),
                 " hung up without a greeting; check the port, and that security matches the listener's"));
    }
    if (!link.exchange(patience)) throw unanswered(link);
  }
  if (service) service->unix_ms = unix_milliseconds();
  try {
    crypto::ClientHandshake answer =
        crypto::answer_hello(received.view().substr(0, crypto::kHelloBytes), pins, service);
    received.consume(crypto::kHelloBytes);
    link.queue(answer.key_message);
    link.secure(std::move(answer.transport));
  } catch (const crypto::HandshakeFailure& failure) {
    if (failure.kind() != crypto::HandshakeFailure::Kind::pin_mismatch)
      throw wrong_listener(link, failure.what());
    throw Error(code::kPinMismatch,
                concat(link.peer(), ": ", failure.what(),
                       "; check the address, and get the pin from the broker's operator"));
  }
}

// Returns the body. A fatal ERROR may come instead.
std::string_view expect_frame(Link& link, wire::FrameType expected, Patience patience) {
  while (const std::optional<Frame> frame = link.await_frame(patience)) {
    if (frame->type == expected) return frame->body;
    if (frame->type == wire::FrameType::error) throw broker_error(json::parse_object(frame->body));
  }
  throw unanswered(link);
}

// Turns the greeting of an encrypted listener, or of another protocol, into an error that says so.
void check_reply_is_a_frame(Link& link, Patience patience) {
  while (link.received().size() < wire::kFrameHeaderBytes) {
    if (!link.exchange(patience)) throw unanswered(link);
  }
  if (wire::read_frame_header(link.received().data()).body_bytes > wire::kMaxControlFrameBytes) {
    throw wrong_listener(link, "the peer is no plaintext PSSP listener");
  }
}

SessionTerms read_terms(const json::Object& connack) {
  return {.keep_alive = std::chrono::seconds(connack.integer("keepAliveSeconds", 1, 3600)),
          .max_payload_bytes = connack.integer("maxPayloadBytes"),
          .max_unacked_publishes = connack.integer("maxUnackedPublishes", 1),
          .max_unacked_bytes = connack.integer("maxUnackedBytes"),
          .last_publish_id = connack.optional_integer("lastPublishId").value_or(0),
          .features = {connack.has("features") ? connack.strings("features") : std::vector<std::string>()}};
}

}  // namespace

std::vector<crypto::Key> parse_pins(const std::vector<std::string>& texts) {
  std::vector<crypto::Key> pins;
  for (const std::string& text : texts) {
    const std::optional<crypto::Key> pin = crypto::key_from_text(text);
    if (!pin)
      throw configuration_error("the broker's public key must be 32 bytes in base64url (43 characters)");
    pins.push_back(*pin);
  }
  return pins;
}

DataLogin::DataLogin(Profile profile, const std::string& producer_id, std::chrono::seconds keep_alive)
    : profile_(std::move(profile)), keep_alive_(keep_alive) {
  profile_.validate();
  address_ = Address::parse(trim(profile_.address)).value_or(Address{});
  pins_ = parse_pins(profile_.pins);
  if (profile_.server_name.empty()) profile_.server_name = address_.host;
  load_roots();
  set_producer_id(producer_id);
}

void DataLogin::load_roots() {
  try {
    if (profile_.security == Profile::Security::tls) tls_ = crypto::TlsContext::client(profile_.ca_file);
  } catch (const Failure& failure) {
    throw configuration_error(failure.what());
  }
}

void DataLogin::set_producer_id(const std::string& producer_id) {
  connect_frame_.clear();
  wire::append_json_frame(connect_frame_, wire::FrameType::connect,
                          {{"clientId", profile_.client_id},
                           {"username", profile_.username},
                           {"password", profile_.password},
                           {"keepAliveSeconds", keep_alive_.count()},
                           {"producerId", producer_id}});
}

void DataLogin::start_tls(Link& link, Patience patience) const {
  try {
    link.secure(crypto::Transport::tls_client(*tls_, profile_.server_name));
  } catch (const Failure& failure) {
    throw configuration_error(failure.what());
  }
  const crypto::Transport& transport = link.transport();
  while (!transport.established()) {
    if (transport.certificate_rejected()) {
      link.write();
      throw Error(code::kCertificateRejected,
                  concat(link.peer(), ": its certificate is not valid for ", printable(profile_.server_name),
                         ": ", transport.error(), "; check ca_file and server_name"));
    }
    if (!transport.error().empty() && !transport.closed_by_peer())
      throw wrong_listener(link, concat("TLS failed: ", transport.error()));
    if (!link.exchange(patience)) throw unanswered(link);
  }
}

DataSession DataLogin::connect(Patience patience) const try {
  Link link(address_, patience);
  if (profile_.security == Profile::Security::aes_only) {
    run_handshake(link, pins_, std::nullopt, patience);
    // Only the holder of the pinned key can seal READY, so the password waits for it.
    expect_frame(link, wire::FrameType::ready, patience);
  } else if (tls_) {
    start_tls(link, patience);
  }
  link.queue(connect_frame_.view());
  if (profile_.security == Profile::Security::plaintext) check_reply_is_a_frame(link, patience);
  const SessionTerms terms =
      read_terms(json::parse_object(expect_frame(link, wire::FrameType::connack, patience)));
  return {std::move(link), terms};
} catch (const json::Error& error) {
  throw protocol_error(error.what());
}

Link connect_management(const Address& address, const std::vector<crypto::Key>& pins,
                        crypto::ServiceIdentity service, Patience patience) try {
  Link link(address, patience);
  run_handshake(link, pins, std::move(service), patience);
  expect_frame(link, wire::FrameType::connack, patience);
  return link;
} catch (const json::Error& error) {
  throw protocol_error(error.what());
}

}  // namespace pssp::client
