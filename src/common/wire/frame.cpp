#include "common/wire/frame.h"

namespace pssp::wire {

void append_frame(ByteBuffer& out, FrameType type, std::string_view body, uint8_t flags) {
  body.copy(begin_frame(out, type, flags, body.size()), body.size());
}

void append_json_frame(ByteBuffer& out, FrameType type, const json::Object& body) {
  append_frame(out, type, body.dump());
}

void append_error(ByteBuffer& out, const Error& error, Severity severity) {
  append_frame(out, FrameType::error, error.to_json().dump(), severity == Severity::fatal ? flag::kFatal : 0);
}

void append_content(ByteBuffer& out, std::string_view topic, std::string_view headers,
                    std::string_view payload) {
  out.append_sized<uint16_t>(topic);
  if (!headers.empty()) out.append_sized<uint16_t>(headers);
  out.append(payload);
}

void append_header(ByteBuffer& headers, std::string_view name, std::string_view value) {
  headers.append_sized<uint8_t>(name);
  headers.append_sized<uint16_t>(value);
}

void append_publish(ByteBuffer& out, uint64_t publish_id, uint32_t expiry_seconds, std::string_view topic,
                    std::string_view headers, std::string_view payload, bool retain) {
  const uint8_t flags = (publish_id != 0 ? flag::kQos1 : 0) | (expiry_seconds != 0 ? flag::kExpiry : 0) |
                        (headers.empty() ? 0 : flag::kHeaders) | (retain ? flag::kRetained : 0);
  const size_t start = out.size();
  begin_frame(out, FrameType::publish, flags, 0);
  if (publish_id != 0) out.append_be(publish_id);
  if (expiry_seconds != 0) out.append_be(expiry_seconds);
  append_content(out, topic, headers, payload);
  store_be(out.data() + start, static_cast<uint32_t>(out.size() - start - kFrameHeaderBytes));
}

}  // namespace pssp::wire
