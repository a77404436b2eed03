#pragma once

#include <absl/container/flat_hash_set.h>

#include <span>

#include "broker/network/mqtt/closing.h"
#include "broker/network/mqtt/output.h"
#include "broker/network/publisher.h"
#include "common/mqtt/packets.h"

namespace pssp::network {

// One MQTT connection's incoming messages, from PUBLISH to PUBACK or PUBCOMP: it turns them into PSSP's
// content for the Publisher, and has the topic aliases and the Receive Maximum.
class MqttPublishes {
 public:
  MqttPublishes(const messages::Terms& terms, SessionParts& parts, Publisher& publisher, MqttOutput& output)
      : terms_(terms), parts_(parts), publisher_(publisher), output_(output) {}

  // ---- The client's packets

  // Whether a PUBLISH with these flags is one more than the Receive Maximum allows.
  bool exceeds_receive_maximum(uint8_t flags) const {
    return takes_quota(flags) && unanswered_at_qos_1_ + unreleased_.size() >=
                                     std::min<size_t>(terms_.max_unacked_publishes, UINT16_MAX);
  }
  // It overwrites `body`, which has to stay in place to the end of the stretch.
  MaybeClosing on_publish(const mqtt::FixedHeader& header, std::span<char> body, Instant now);
  void on_release(uint16_t packet_id, Instant now);

  // ---- The persistence thread's answers

  void on_stored(std::span<const messages::Receipt> receipts);
  // Returns the error if the refusal can only be told by closing, with no further answer.
  [[nodiscard]] std::optional<wire::Error> on_refused(const messages::PublishRefused& event, Instant now);

 private:
  struct Alias {
    std::string topic;      // Empty until the client sets it.
    bool is_valid = false;  // Otherwise `topic` is the beginning of one that is beyond PSSP's limits.
  };
  using Aliases = std::array<Alias, mqtt::kMaxTopicAliases>;

  // 3.1.1 has no Receive Maximum. A resend counts against none either, since some clients resend while they
  // wait, and do not count that.
  bool takes_quota(uint8_t flags) const {
    return (flags & mqtt::publish_flag::kQosMask) != 0 && (flags & mqtt::publish_flag::kDuplicate) == 0 &&
           output_.is_v5();
  }
  // For a PUBLISH with an alias, or with properties that become headers.
  [[gnu::noinline]] MaybeClosing assemble_and_submit(mqtt::Publish& publish, uint8_t flags, Instant now);
  // Learns the alias, or gives the PUBLISH its topic.
  mqtt::MaybeFault apply_alias(mqtt::Publish& publish);
  // `verdict` is `permitted` unless something is known to be wrong already.
  MaybeClosing submit(const mqtt::Publish& publish, uint8_t flags, const wire::Content& content,
                      messages::Verdict verdict, Instant now);
  [[gnu::noinline]] MaybeClosing refuse(const mqtt::Publish& publish, uint8_t flags, std::string_view topic,
                                        messages::Verdict verdict, Instant now);
  void queue(const mqtt::Publish& publish, uint8_t flags, const wire::Content& content,
             messages::Verdict verdict, Instant now);
  wire::Error error_for(messages::Verdict verdict, uint32_t limit = 0) const;

  const messages::Terms& terms_;
  SessionParts& parts_;
  Publisher& publisher_;
  MqttOutput& output_;
  std::unique_ptr<Aliases> aliases_;  // Null until the first is set.
  // What counts against the Receive Maximum. The persistence thread has the IDs that decide about repeats.
  absl::flat_hash_set<uint16_t> unreleased_;
  uint32_t unanswered_at_qos_1_ = 0;
};

}  // namespace pssp::network
