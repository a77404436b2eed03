#pragma once

#include <span>
#include <string_view>

#include "common/base/byte_buffer.h"
#include "common/mqtt/protocol.h"

// Writes the packets that a server sends.
namespace pssp::mqtt {

// What a client's CONNECT said about the packets that it can take.
struct Recipient {
  Version version = Version::v3_1_1;
  uint32_t max_packet_bytes = kMaxPacketBytes;
  bool wants_problem_information = true;
};

// In all of these, `text` becomes the Reason String if the client allows one, it is clean, and it fits.

// What a successful CONNACK says. 3.1.1 has only the first member.
struct Welcome {
  bool session_present = false;
  uint16_t receive_maximum = UINT16_MAX;
  uint32_t max_packet_bytes = kMaxPacketBytes;
  std::optional<uint32_t> session_expiry_seconds;  // Only if it is not what the client asked for.
  std::string_view assigned_client_identifier;
};

// Returns false, and appends nothing, if the packet is larger than the client takes.
bool append_connack(ByteBuffer& out, const Recipient& to, const Welcome& welcome);

// A CONNACK that refuses. It appends nothing where 3.1.1 has no return code, since its server then just
// closes.
void append_connack(ByteBuffer& out, const Recipient& to, Reason reason, std::string_view text = {});

// PUBACK, PUBREC, PUBREL or PUBCOMP. 3.1.1 has no reason there, so the caller closes instead of refusing.
void append_ack(ByteBuffer& out, const Recipient& to, PacketType type, uint16_t packet_id,
                Reason reason = Reason::success, std::string_view text = {});

// One reason for each filter. For 3.1.1, SUBACK has 0x80 for every failure, and UNSUBACK has no reasons.
// Returns false, and appends nothing, if the packet is larger than the client takes.
bool append_suback(ByteBuffer& out, const Recipient& to, uint16_t packet_id, std::span<const Reason> reasons,
                   std::string_view text = {});
bool append_unsuback(ByteBuffer& out, const Recipient& to, uint16_t packet_id,
                     std::span<const Reason> reasons, std::string_view text = {});

void append_pingresp(ByteBuffer& out);

// Appends nothing for 3.1.1, whose server just closes.
void append_disconnect(ByteBuffer& out, const Recipient& to, Reason reason, std::string_view text = {});

// A PUBLISH to a client, without its payload. 3.1.1 leaves out the last three members.
struct PublishHead {
  std::string_view topic;
  size_t payload_bytes = 0;
  uint8_t qos = 0;
  bool retain = false;
  bool duplicate = false;
  uint16_t packet_id = 0;                  // Not sent at QoS 0.
  uint32_t subscription_identifier = 0;    // 0 for none.
  std::optional<uint32_t> expiry_seconds;  // What is left.
  std::string_view properties;             // From append_properties() in headers.h.
};

// The size of the whole packet, to compare with Recipient::max_packet_bytes before appending it.
size_t publish_bytes(Version version, const PublishHead& head);

// Appends a PUBLISH up to its payload, which must follow it in the stream.
void append_publish_head(ByteBuffer& out, Version version, const PublishHead& head);

}  // namespace pssp::mqtt
