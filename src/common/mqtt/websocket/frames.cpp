#include "common/mqtt/websocket/frames.h"

#include "common/base/failure.h"
#include "common/base/text.h"
#include "common/mqtt/protocol.h"

namespace pssp::mqtt {
namespace {

constexpr std::string_view kWebSocketClosed = "the WebSocket was closed by the peer";

// RFC 6455, 7.4, and the codes up to 1014 that IANA has registered since.
bool may_be_sent(uint16_t status) {
  return (status >= 1000 && status <= 1003) || (status >= 1007 && status <= 1014) ||
         (status >= 3000 && status <= 4999);
}

}  // namespace

WebSocketFrames::WebSocketFrames() {
  static constexpr wslay_frame_callbacks kCallbacks{.send_callback = write_output,
                                                    .recv_callback = read_input};
  wslay_frame_context_ptr context = nullptr;
  const int result = wslay_frame_context_init(&context, &kCallbacks, this);
  PSSP_CHECK(result == 0);
  context_.reset(context);
}

ssize_t WebSocketFrames::read_input(uint8_t* bytes, size_t size, int /*flags*/, void* self) {
  std::string_view& input = static_cast<WebSocketFrames*>(self)->input_;
  const size_t count = input.copy(reinterpret_cast<char*>(bytes), size);
  input.remove_prefix(count);
  return static_cast<ssize_t>(count);
}

ssize_t WebSocketFrames::write_output(const uint8_t* bytes, size_t size, int /*flags*/, void* self) {
  static_cast<WebSocketFrames*>(self)->output_->append({reinterpret_cast<const char*>(bytes), size});
  return static_cast<ssize_t>(size);
}

bool WebSocketFrames::open(std::string_view framed, ByteBuffer& stream) {
  input_ = framed;
  while (error_.empty()) {
    wslay_frame_iocb part{};
    const ssize_t result = wslay_frame_recv(context_.get(), &part);
    if (result == WSLAY_ERR_WANT_READ) break;
    if (result < 0) {
      fail(WSLAY_CODE_PROTOCOL_ERROR,
           "a WebSocket frame has a bad length, or is a control frame without FIN");
    } else {
      take(part, stream);
    }
  }
  input_ = {};
  return error_.empty();
}

void WebSocketFrames::take(const wslay_frame_iocb& part, ByteBuffer& stream) {
  if (unread_frame_bytes_ == 0) begin_frame(part);
  if (!error_.empty()) return;
  const std::string_view bytes(reinterpret_cast<const char*>(part.data), part.data_length);
  unread_frame_bytes_ -= bytes.size();
  if (part.opcode == WSLAY_BINARY_FRAME || part.opcode == WSLAY_CONTINUATION_FRAME)
    return stream.append(bytes);
  control_ += bytes;
  if (unread_frame_bytes_ > 0) return;
  if (part.opcode == WSLAY_CONNECTION_CLOSE) take_close();
  if (part.opcode == WSLAY_PING) {
    if (pongs_.size() == kMaxPendingPongs) pongs_.pop_back();
    pongs_.push_back(control_);
  }
  control_.clear();
}

void WebSocketFrames::begin_frame(const wslay_frame_iocb& part) {
  unread_frame_bytes_ = part.payload_length;
  if (part.mask == 0 || part.rsv != WSLAY_RSV_NONE) {
    return fail(WSLAY_CODE_PROTOCOL_ERROR,
                "a client's WebSocket frame must be masked, and have no reserved bit");
  }
  switch (part.opcode) {
    case WSLAY_BINARY_FRAME:
    case WSLAY_CONTINUATION_FRAME:
      if (is_in_message_ != (part.opcode == WSLAY_CONTINUATION_FRAME)) {
        return fail(WSLAY_CODE_PROTOCOL_ERROR, "the fragments of a WebSocket message are out of order");
      }
      is_in_message_ = part.fin == 0;
      return;
    case WSLAY_CONNECTION_CLOSE:
    case WSLAY_PING:
    case WSLAY_PONG:
      return;
    case WSLAY_TEXT_FRAME:
      return fail(WSLAY_CODE_UNSUPPORTED_DATA, "MQTT travels in binary WebSocket frames, not in text frames");
    default:
      return fail(WSLAY_CODE_PROTOCOL_ERROR, "a WebSocket frame has a reserved opcode");
  }
}

void WebSocketFrames::take_close() {
  if (control_.empty()) return fail(WSLAY_CODE_NORMAL_CLOSURE, kWebSocketClosed);
  ByteReader reader(control_);
  const auto status = reader.read<uint16_t>();
  if (!may_be_sent(status))
    return fail(WSLAY_CODE_PROTOCOL_ERROR, "a WebSocket Close frame has a bad status");
  if (!is_valid_utf8(reader.rest())) {
    return fail(WSLAY_CODE_INVALID_FRAME_PAYLOAD_DATA, "the reason in a WebSocket Close frame is not UTF-8");
  }
  fail(status, kWebSocketClosed);
}

void WebSocketFrames::fail(uint16_t status, std::string_view why) {
  close_status_ = status;
  error_ = why;
}

bool WebSocketFrames::closed_by_peer() const {
  return error_ == kWebSocketClosed;
}

void WebSocketFrames::seal(std::string_view stream, ByteBuffer& framed) {
  if (is_closed_) return;
  output_ = &framed;
  send_pongs();
  while (!stream.empty()) {
    if (!is_between_frames()) {
      continue_frame(stream);
    } else if (!held_header_.empty()) {
      complete_held_header(stream);
    } else {
      send_packets(stream);
    }
    send_pongs();
  }
  output_ = nullptr;
}

void WebSocketFrames::continue_frame(std::string_view& stream) {
  const std::string_view part = stream.substr(0, unsent_frame_bytes_);
  stream.remove_prefix(part.size());
  send(WSLAY_BINARY_FRAME, unsent_frame_bytes_, part);
}

void WebSocketFrames::complete_held_header(std::string_view& stream) {
  held_header_ += stream.front();
  stream.remove_prefix(1);
  if (const std::optional<FixedHeader> header = read_fixed_header(held_header_)) {
    send(WSLAY_BINARY_FRAME, header->packet_bytes(), held_header_);
    held_header_.clear();
  }
}

void WebSocketFrames::send_packets(std::string_view& stream) {
  const std::optional<FixedHeader> first = read_fixed_header(stream);
  if (!first) return complete_held_header(stream);
  size_t frame_bytes = first->packet_bytes();
  const size_t room = std::min(stream.size(), kSharedFrameBytes);
  while (frame_bytes < room) {
    const std::optional<FixedHeader> next = read_fixed_header(stream.substr(frame_bytes));
    if (!next || frame_bytes + next->packet_bytes() > room) break;
    frame_bytes += next->packet_bytes();
  }
  const std::string_view part = stream.substr(0, frame_bytes);
  stream.remove_prefix(part.size());
  send(WSLAY_BINARY_FRAME, frame_bytes, part);
}

void WebSocketFrames::send(uint8_t opcode, size_t frame_bytes, std::string_view part) {
  wslay_frame_iocb frame{.fin = 1,
                         .opcode = opcode,
                         .payload_length = frame_bytes,
                         .data = as_unsigned(part.data()),
                         .data_length = part.size()};
  const ssize_t sent = wslay_frame_send(context_.get(), &frame);
  PSSP_CHECK(sent == static_cast<ssize_t>(part.size()));
  unsent_frame_bytes_ = frame_bytes - part.size();
}

void WebSocketFrames::send_pongs() {
  if (!has_output()) return;
  for (const std::string& payload : pongs_) send(WSLAY_PONG, payload.size(), payload);
  pongs_.clear();
}

// In the middle of a frame there is no place for a Close frame, and the end of the connection has to do.
void WebSocketFrames::close(ByteBuffer& framed) {
  if (!is_closed_ && is_between_frames()) {
    output_ = &framed;
    send_pongs();
    char status[sizeof close_status_];
    store_be(status, close_status_);
    send(WSLAY_CONNECTION_CLOSE, sizeof status, {status, sizeof status});
    output_ = nullptr;
  }
  is_closed_ = true;
}

}  // namespace pssp::mqtt
