#include "bench/load/fleet.h"
#include "common/base/text.h"
#include "common/crypto/handshake.h"
#include "common/wire/frame.h"

namespace pssp::bench {
namespace {

using wire::FrameType;

class PsspClient final : public Client {
 public:
  using Client::Client;

  void publish(std::string_view topic, std::string_view payload) override {
    wire::append_publish(out(), qos1_ ? ++last_publish_id_ : 0, 0, topic, {}, payload);
  }

  void keep_alive() override {
    if (state_ == State::connected) wire::append_frame(out(), FrameType::ping);
  }

  void leave() override {
    if (!role().subscribes || role().resumes) return left();
    before_flush();
    wire::append_json_frame(out(), FrameType::unsubscribe,
                            {{"subscriptionId", kSubscription}, {"forget", true}});
  }

 private:
  enum class State { awaiting_hello, awaiting_ready, awaiting_tls, awaiting_connack, connected };
  static constexpr uint32_t kSubscription = 1;
  static constexpr size_t kPubackEntryBytes = 16;

  void greet() override {
    if (target().tls) {
      secure(crypto::Transport::tls_client(*target().tls, target().profile.server_name));
      state_ = State::awaiting_tls;
    } else if (target().profile.security == Profile::Security::plaintext) {
      log_in();
    }
  }

  size_t parse(std::string_view input) override {
    if (state_ == State::awaiting_hello) return answer_hello(input);
    if (state_ == State::awaiting_tls && is_secure()) log_in();
    size_t used = 0;
    while (input.size() - used >= wire::kFrameHeaderBytes) {
      const wire::FrameHeader header = wire::read_frame_header(input.data() + used);
      if (input.size() - used - wire::kFrameHeaderBytes < header.body_bytes) break;
      const std::string_view body(input.data() + used + wire::kFrameHeaderBytes, header.body_bytes);
      header.type == FrameType::message ? on_message(header.flags, body) : on_frame(header.type, body);
      used += wire::kFrameHeaderBytes + header.body_bytes;
    }
    return used;
  }

  size_t answer_hello(std::string_view input) {
    if (input.size() < crypto::kHelloBytes) return 0;
    crypto::ClientHandshake answer =
        crypto::answer_hello(input.substr(0, crypto::kHelloBytes), target().pins);
    out().append(answer.key_message);
    secure(std::move(answer.transport));
    state_ = State::awaiting_ready;
    // The broker says no more until it has the answer, and whatever came unsealed must not count as READY.
    return input.size();
  }

  void log_in() {
    const Profile& profile = target().profile;
    const Credentials* own = role().credentials;
    wire::append_json_frame(out(), FrameType::connect,
                            {{"clientId", own != nullptr ? own->client_id : profile.client_id},
                             {"username", own != nullptr ? own->client_id : profile.username},
                             {"password", own != nullptr ? own->password : profile.password},
                             {"keepAliveSeconds", options().keep_alive_seconds},
                             {"producerId", role().name}});
    state_ = State::awaiting_connack;
  }

  void subscribe() {
    // A grant names one filter, so it is the same for any number of topics.
    const std::string filter = concat(options().prefix, '/', role().leaf.empty() ? "+" : role().leaf);
    json::Object request{{"subscriptionId", kSubscription}, {"filter", filter}, {"qos", options().qos}};
    if (qos1_) request.set("workerID", role().name).set("maxInflight", options().window);
    if (!options().group.empty()) {
      request.set("shareGroup", options().group);
    } else if (qos1_ && !role().resumes) {
      request.set("from", options().command == Command::replay ? "earliest" : "latest");
    }
    wire::append_json_frame(out(), FrameType::subscribe, request);
    for (uint64_t index = 0; index < role().bystanders; ++index) {
      wire::append_json_frame(out(), FrameType::subscribe,
                              {{"subscriptionId", kSubscription + 1 + index},
                               {"filter", concat(options().prefix, '/', index, "/other")},
                               {"qos", 0}});
    }
  }

  void on_frame(FrameType type, std::string_view body) {
    switch (type) {
      case FrameType::ready:
        return log_in();
      case FrameType::connack:
        state_ = State::connected;
        last_publish_id_ = json::parse_object(body).integer("lastPublishId");
        return role().subscribes ? subscribe() : ready();
      case FrameType::suback:
        if (subacks_++ == role().bystanders) ready();
        return;
      case FrameType::unsuback:
        return left();
      case FrameType::puback:
        return confirm(body.size() / kPubackEntryBytes);
      case FrameType::gap:
        throw Failure(concat("messages were dropped: ", body));
      case FrameType::error: {
        const wire::Error error = wire::Error::from_json(json::parse_object(body));
        throw Failure(concat(error.code, ": ", error.message));
      }
      default:
        return;
    }
  }

  // It reads only the two fields that it needs, since the generator must cost less than the broker.
  void on_message(uint8_t flags, std::string_view body) {
    ByteReader reader(body);
    reader.take(sizeof kSubscription);
    if ((flags & wire::flag::kQos1) != 0) {
      want_flush();
      last_delivery_id_ = ByteReader(reader.take(wire::kDeliveryStampBytes)).read<uint64_t>();
    }
    reader.take_sized<uint16_t>();
    if ((flags & wire::flag::kHeaders) != 0) reader.take_sized<uint16_t>();
    deliver(reader.rest());
  }

  void before_flush() override {
    if (last_delivery_id_ == last_acknowledged_id_) return;
    char* body = wire::begin_frame(out(), FrameType::msgack, 0, (2 * sizeof(uint32_t)) + sizeof(uint64_t));
    body = store_be(store_be(body, kSubscription), last_acknowledged_id_ + 1);
    store_be(body, static_cast<uint32_t>(last_delivery_id_ - last_acknowledged_id_));
    last_acknowledged_id_ = last_delivery_id_;
  }

  const bool qos1_ = options().qos == 1;
  State state_ = State::awaiting_hello;
  uint64_t subacks_ = 0;
  uint64_t last_publish_id_ = 0;
  uint64_t last_delivery_id_ = 0;
  uint64_t last_acknowledged_id_ = 0;
};

}  // namespace

std::unique_ptr<Client> make_pssp_client(Fleet& fleet, Role role) {
  return std::make_unique<PsspClient>(fleet, std::move(role));
}

}  // namespace pssp::bench
