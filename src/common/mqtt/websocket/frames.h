#pragma once

#include <wslay/wslay.h>

#include <memory>
#include <string>
#include <vector>

#include "common/crypto/framing.h"

namespace pssp::mqtt {

// The server's side of MQTT in WebSocket frames (RFC 6455, 5; MQTT, 6), after the upgrade.
//
// What comes in is a stream, whatever its frames. What goes out has whole packets in each frame, however the
// calls to seal() cut them, since some clients take a message for a packet.
class WebSocketFrames final : public crypto::Framing {
 public:
  // More pings than this between two writes get a pong only for the last, as the RFC allows.
  static constexpr size_t kMaxPendingPongs = 16;
  // Packets share a frame up to this size, since a browser shows nothing of a frame before its end.
  static constexpr size_t kSharedFrameBytes = 16 * kKiB;

  WebSocketFrames();

  bool open(std::string_view framed, ByteBuffer& stream) override;
  void seal(std::string_view stream, ByteBuffer& framed) override;
  void close(ByteBuffer& framed) override;

  bool has_output() const override { return !pongs_.empty() && is_between_frames(); }
  std::string_view error() const override { return error_; }
  bool closed_by_peer() const override;

 private:
  struct FreeContext {
    void operator()(wslay_frame_context* context) const { wslay_frame_context_free(context); }
  };

  static ssize_t read_input(uint8_t* bytes, size_t size, int flags, void* self);
  static ssize_t write_output(const uint8_t* bytes, size_t size, int flags, void* self);

  // `part` is what has arrived of a frame.
  void take(const wslay_frame_iocb& part, ByteBuffer& stream);
  void begin_frame(const wslay_frame_iocb& part);
  void take_close();
  void fail(uint16_t status, std::string_view why);

  bool is_between_frames() const { return unsent_frame_bytes_ == 0; }
  // Each of the three takes what it sends, or holds back, off the front of `stream`.
  void continue_frame(std::string_view& stream);
  void complete_held_header(std::string_view& stream);
  void send_packets(std::string_view& stream);
  // Begins a frame of `frame_bytes`, or goes on with the one that is begun.
  void send(uint8_t opcode, size_t frame_bytes, std::string_view part);
  void send_pongs();

  std::unique_ptr<wslay_frame_context, FreeContext> context_;
  std::string_view input_;        // Only during open().
  ByteBuffer* output_ = nullptr;  // Only during seal() and close().

  uint64_t unread_frame_bytes_ = 0;
  bool is_in_message_ = false;  // A data frame without FIN has come, so the next must be a continuation.
  std::string control_;         // The payload of the control frame that is being received.
  std::vector<std::string> pongs_;
  std::string_view error_;
  uint16_t close_status_ = WSLAY_CODE_NORMAL_CLOSURE;

  size_t unsent_frame_bytes_ = 0;
  std::string held_header_;  // The start of a packet, too short to tell the packet's size.
  bool is_closed_ = false;
};

}  // namespace pssp::mqtt
