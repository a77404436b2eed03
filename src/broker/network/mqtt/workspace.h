#pragma once

#include <array>

#include "broker/network/message_run.h"
#include "broker/network/work_budget.h"
#include "common/mqtt/replies.h"

namespace pssp::network {

// Where the MQTT sessions of one core translate messages. What it returns is good until the next call of the
// same function. It holds at most one run in each version and one message, outside the memory budget.
class MqttWorkspace {
 public:
  // A run as PUBLISH packets at QoS 0.
  struct Packets {
    ByteBuffer bytes;
    size_t largest_bytes = 0;
    bool has_clean_topics = true;  // No client can take offence at any of them.
  };

  explicit MqttWorkspace(WorkBudget& work) : work_(work) {}

  // It encodes the run only if the last call for this version was for another run or identifier.
  const Packets& encode(MessageRun& run, mqtt::Version version, uint32_t subscription_identifier);

  // A PUBLISH at QoS 0 for `content`, with its headers as properties if the version has those.
  mqtt::PublishHead head_for(const wire::Content& content, mqtt::Version version, uint32_t expiry_seconds,
                             uint32_t subscription_identifier);

  // An empty buffer for the headers of an incoming message.
  ByteBuffer& begin_headers() {
    headers_.clear();
    return headers_;
  }
  // Puts a message together from parts that do not lie end to end.
  wire::Content assemble(std::string_view topic, std::string_view headers, std::string_view payload);
  // Frees what assemble() has taken for a large message.
  void tidy() {
    if (content_.capacity() > MessageRun::kMaxBytes) content_ = {};
  }

 private:
  struct Encoding {
    uint64_t run = 0;
    uint32_t subscription_identifier = 0;
    Packets packets;
  };

  WorkBudget& work_;
  std::array<Encoding, 2> encodings_;  // For 3.1.1 and for 5.0.
  ByteBuffer properties_;
  ByteBuffer headers_;
  ByteBuffer content_;
};

}  // namespace pssp::network
