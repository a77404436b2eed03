#pragma once

#include "broker/control/login/dialogue.h"
#include "common/mqtt/connect.h"

namespace pssp::control {

class MqttDialogue final : public Dialogue {
 public:
  std::optional<wire::OrError<Credentials>> read_connect(ByteBuffer& opened) override;
  bool allows_early_input() const override { return true; }
  std::optional<wire::Error> complete_admit(messages::Admit& admit, const config::Config& config) override;
  void complete_adopt(messages::Adopt& adopt, std::optional<uint64_t> last_publish_id) override;
  void append_refusal(ByteBuffer& out, const wire::Error& error) const override;
  void describe(json::Object& fields) const override;

 private:
  // Copies what outlives the packet.
  mqtt::MaybeFault keep(const mqtt::Connect& connect);
  wire::Error refuse(const mqtt::Fault& fault);
  // The CONNACK says that no session is present. The core corrects that, if one is.
  bool append_welcome(ByteBuffer& out, const messages::Terms& terms) const;

  std::optional<mqtt::Recipient> recipient_;  // Absent until the client has shown that it speaks MQTT.
  std::optional<mqtt::Reason> reason_;        // For a refusal that PSSP has no code of its own for.
  messages::MqttTerms terms_;
  std::optional<messages::Will> will_;
  uint16_t keep_alive_seconds_ = 0;
  bool has_assigned_identifier_ = false;
  bool has_cut_expiry_ = false;
};

}  // namespace pssp::control
