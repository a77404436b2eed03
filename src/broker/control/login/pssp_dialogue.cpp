#include "broker/control/login/pssp_dialogue.h"

#include "common/base/text.h"
#include "common/crypto/primitives.h"
#include "common/wire/frame.h"

namespace pssp::control {

std::optional<wire::OrError<Credentials>> PsspDialogue::read_connect(ByteBuffer& opened) {
  if (opened.size() < wire::kFrameHeaderBytes) return std::nullopt;
  const wire::FrameHeader header = wire::read_frame_header(opened.data());
  if (header.type != wire::FrameType::connect || header.flags != 0) {
    return wire::make_error(wire::code::kProtocolError, "the first frame must be CONNECT, without flags");
  }
  if (header.body_bytes > wire::kMaxConnectBytes) {
    return wire::make_error(wire::code::kFrameTooLarge,
                            concat("CONNECT may have ", wire::kMaxConnectBytes, " bytes"));
  }
  const size_t frame_bytes = wire::kFrameHeaderBytes + header.body_bytes;
  if (opened.size() < frame_bytes) return std::nullopt;
  try {
    connect_ = wire::parse_connect(opened.view().substr(wire::kFrameHeaderBytes, header.body_bytes));
  } catch (const json::Error& error) {
    return wire::make_error(wire::code::kProtocolError, concat("CONNECT: ", error.what()));
  }
  crypto::wipe(opened.data(), frame_bytes);
  opened.consume(frame_bytes);
  return Credentials{.client_id = std::move(connect_.client_id),
                     .username = std::move(connect_.username),
                     .password = std::move(connect_.password)};
}

std::optional<wire::Error> PsspDialogue::complete_admit(messages::Admit& admit,
                                                        const config::Config& /*config*/) {
  admit.producer_id = connect_.producer_id;
  return std::nullopt;
}

void PsspDialogue::complete_adopt(messages::Adopt& adopt, std::optional<uint64_t> last_publish_id) {
  messages::Terms& terms = adopt.terms;
  terms.keep_alive = std::chrono::seconds(connect_.keep_alive_seconds);
  json::Object body{{"connectionId", std::to_string(terms.session)},
                    {"keepAliveSeconds", terms.keep_alive.count()},
                    {"maxPayloadBytes", terms.max_payload_bytes},
                    {"maxUnackedPublishes", terms.max_unacked_publishes},
                    {"maxUnackedBytes", terms.max_unacked_bytes},
                    {"features", json::Array(wire::feature::kAll.begin(), wire::feature::kAll.end())}};
  body.set_if("lastPublishId", last_publish_id);
  wire::append_json_frame(adopt.greeting, wire::FrameType::connack, body);
}

void PsspDialogue::append_refusal(ByteBuffer& out, const wire::Error& error) const {
  wire::append_error(out, error, wire::Severity::fatal);
}

}  // namespace pssp::control
