#pragma once

#include "broker/control/login/dialogue.h"
#include "common/wire/requests.h"

namespace pssp::control {

class PsspDialogue final : public Dialogue {
 public:
  std::optional<wire::OrError<Credentials>> read_connect(ByteBuffer& opened) override;
  bool allows_early_input() const override { return false; }
  std::optional<wire::Error> complete_admit(messages::Admit& admit, const config::Config& config) override;
  void complete_adopt(messages::Adopt& adopt, std::optional<uint64_t> last_publish_id) override;
  void append_refusal(ByteBuffer& out, const wire::Error& error) const override;

 private:
  wire::Connect connect_;  // Without its credentials.
};

}  // namespace pssp::control
