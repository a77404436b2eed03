#include <charconv>

#include "bench/load/fleet.h"
#include "common/base/text.h"

namespace pssp::bench {
namespace {

// Core NATS at QoS 0. At QoS 1, JetStream: one stream on file, and push consumers with explicit
// acknowledgement.
class NatsClient final : public Client {
 public:
  using Client::Client;

  char separator() const override { return '.'; }

  void publish(std::string_view topic, std::string_view payload) override {
    append_all(out(), "PUB ", topic, after_subject_, payload, "\r\n");
  }

 private:
  static constexpr std::string_view kInboxSid = "1";

  void greet() override {
    out().append("CONNECT {\"verbose\":false,\"pedantic\":false,\"echo\":false}\r\n");
    if (jetstream_) {
      append_all(out(), "SUB ", inbox_, " ", kInboxSid, "\r\n");
      // Subscribers connect first, which spares a fleet of publishers a request each.
      if (role().subscribes || options().subscribers == 0) return create_stream();
    }
    if (role().subscribes) append_all(out(), "SUB ", filter('*'), " 2\r\n");
    out().append("PING\r\n");
  }

  void request(std::string_view subject, const json::Object& body) {
    const std::string text = body.dump();
    out().append(concat("PUB $JS.API.", subject, ' ', inbox_, ' ', text.size(), "\r\n", text, "\r\n"));
    ++unanswered_requests_;
  }

  void create_stream() {
    const std::string& name = options().prefix;
    json::Object stream{{"name", name}, {"subjects", json::Array{name + ".*"}}, {"storage", "file"}};
    if (options().retain_bytes > 0) stream.set("max_bytes", options().retain_bytes);
    request(concat("STREAM.CREATE.", name), stream);
  }

  // The members of a group all ask for the same one.
  void create_consumer() {
    const bool shared = !options().group.empty();
    const std::string name = shared ? options().group : role().name;
    const std::string subject = concat("_deliver.", name);
    const json::Object consumer{{"durable_name", name},
                                {"deliver_subject", subject},
                                {"deliver_group", name},
                                {"deliver_policy", "new"},
                                {"ack_policy", "explicit"},
                                {"max_ack_pending", options().window * (shared ? options().subscribers : 1)}};
    append_all(out(), "SUB ", subject, " ", name, " 2\r\n");
    request(concat("CONSUMER.DURABLE.CREATE.", options().prefix, '.', name),
            {{"stream_name", options().prefix}, {"config", consumer}});
  }

  size_t parse(std::string_view input) override {
    size_t used = 0;
    for (size_t end = 0; (end = input.find('\n', used)) != std::string_view::npos;) {
      const std::string_view line = input.substr(used, end - used - 1);
      if (!line.starts_with("MSG ")) {
        on_line(line);
        used = end + 1;
        continue;
      }
      const size_t last_space = line.rfind(' ');
      size_t bytes = 0;
      std::from_chars(line.data() + last_space + 1, line.data() + line.size(), bytes);
      if (input.size() - end < 3 || input.size() - end - 3 < bytes) break;
      const std::string_view payload = input.substr(end + 1, bytes);
      jetstream_ ? on_jetstream_message(trim(line.substr(0, last_space)), payload) : deliver(payload);
      used = end + 3 + bytes;
    }
    return used;
  }

  void on_line(std::string_view line) {
    if (line == "PING") out().append("PONG\r\n");
    if (line == "PONG") ready();
    if (line.starts_with("-ERR")) throw Failure(std::string(line));
  }

  // `fields` end with the subject, the subscription and, for a delivery, where to acknowledge it.
  void on_jetstream_message(std::string_view fields, std::string_view payload) {
    const std::string_view last_field = fields.substr(fields.rfind(' ') + 1);
    if (last_field != kInboxSid) {
      append_all(out(), "PUB ", last_field, " 0\r\n\r\n");
      return deliver(payload);
    }
    if (payload.find("\"error\"") != std::string_view::npos) throw Failure(std::string(payload));
    if (unanswered_requests_ == 0) return confirm(1);
    --unanswered_requests_;
    role().subscribes && !std::exchange(has_consumer_, true) ? create_consumer() : ready();
  }

  const bool jetstream_ = options().qos == 1;
  const std::string inbox_ = concat("_inbox.", role().name);
  const std::string after_subject_ =
      concat(' ', jetstream_ ? inbox_ + ' ' : "", options().payload_bytes, "\r\n");
  int unanswered_requests_ = 0;
  bool has_consumer_ = false;
};

}  // namespace

std::unique_ptr<Client> make_nats_client(Fleet& fleet, Role role) {
  return std::make_unique<NatsClient>(fleet, std::move(role));
}

}  // namespace pssp::bench
