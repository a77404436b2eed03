#pragma once

#include <optional>
#include <string>
#include <variant>

#include "pairing/protocol/keys.h"
#include "pairing/protocol/secret_text.h"

// What the two devices say to each other, before encryption.
namespace pssp::pairing {

inline constexpr uint64_t kProtocolVersion = 1;
inline constexpr size_t kMaxDescriptionBytes = 400;

enum class PayloadType { nsec, bunker, connect, custom };
enum class AbortReason { sas_mismatch, user_denied, timeout, protocol_error };

struct Offer {
  Key session_id;
  uint64_t version = kProtocolVersion;
};

struct SasConfirm {
  // Empty if the member is malformed, which must abort the session rather than be dropped.
  std::optional<Key> transcript_hash;
  // Our addition, which other implementations ignore: the target may not look into the payload before its
  // user agrees, yet has to say what it is asking about. Left out when empty.
  std::string description;
};

struct Payload {
  PayloadType type = PayloadType::custom;
  // Valid UTF-8.
  SecretText data;
};

struct Complete {
  bool success = true;
};

struct Abort {
  AbortReason reason = AbortReason::protocol_error;
};

using Message = std::variant<Offer, SasConfirm, Payload, Complete, Abort>;

SecretText encode_message(const Message& message);

enum class PayloadData { extract, leave_out };

// Empty for anything that is to be dropped. Unknown members are ignored.
std::optional<Message> decode_message(std::string_view plaintext, PayloadData data = PayloadData::extract);

}  // namespace pssp::pairing
