#include "pairing/protocol/message.h"

#include <algorithm>
#include <array>

#include "common/base/overloaded.h"
#include "common/base/text.h"
#include "pairing/protocol/hex.h"
#include "pairing/protocol/secret_json.h"

namespace pssp::pairing {
namespace {

// In the order of their enumerations.
using Names = std::array<std::string_view, 4>;
constexpr Names kPayloadTypeNames = {"nsec", "bunker", "connect", "custom"};
constexpr Names kAbortReasonNames = {"sas_mismatch", "user_denied", "timeout", "protocol_error"};

template <typename Enum>
std::optional<Enum> named(const Names& names, std::optional<std::string_view> name) {
  const auto* found = std::find(names.begin(), names.end(), name);
  return found == names.end() ? std::nullopt : std::optional(static_cast<Enum>(found - names.begin()));
}

std::optional<Key> key_member(const SecretJson& json, std::string_view pointer) {
  Key key;
  if (!read_hex(json.string(pointer).value_or(""), {key.data(), kKeyBytes})) return std::nullopt;
  return key;
}

std::optional<Message> decode_offer(const SecretJson& json) {
  const std::optional<Key> session_id = key_member(json, "/session_id");
  const std::optional<uint64_t> version = json.has("/version") ? json.integer("/version") : kProtocolVersion;
  if (!session_id || !version) return std::nullopt;
  return Offer{*session_id, *version};
}

std::optional<Message> decode_payload(const SecretJson& json, PayloadData wanted) {
  const auto type = named<PayloadType>(kPayloadTypeNames, json.string("/payload_type"));
  const std::optional<std::string_view> data = json.string("/payload");
  if (!type || !data) return std::nullopt;
  return Payload{*type, SecretText(wanted == PayloadData::extract ? *data : "")};
}

}  // namespace

SecretText encode_message(const Message& message) {
  SecretText out(R"({"type":)");
  std::visit(
      Overloaded{
          [&](const Offer& offer) {
            out.append(R"("offer","session_id":")").append_hex(offer.session_id.view());
            out.append(concat(R"(","version":)", offer.version));
          },
          [&](const SasConfirm& confirm) {
            out.append(R"("sas-confirm","transcript_hash":")");
            out.append_hex(confirm.transcript_hash ? confirm.transcript_hash->view() : "").append("\"");
            if (confirm.description.empty()) return;
            out.append(R"(,"description":)").append_json_string(confirm.description);
          },
          [&](const Payload& payload) {
            out.append(R"("payload","payload_type":)");
            out.append_json_string(kPayloadTypeNames[static_cast<size_t>(payload.type)]);
            out.append(R"(,"payload":)").append_json_string(payload.data.view());
          },
          [&](const Complete& complete) {
            out.append(R"("complete","success":)").append(complete.success ? "true" : "false");
          },
          [&](const Abort& abort) {
            out.append(R"("abort","reason":)");
            out.append_json_string(kAbortReasonNames[static_cast<size_t>(abort.reason)]);
          },
      },
      message);
  out.append("}");
  return out;
}

std::optional<Message> decode_message(std::string_view plaintext, PayloadData data) {
  const SecretJson json(plaintext);
  const std::optional<std::string_view> type = json.string("/type");
  if (type == "offer") return decode_offer(json);
  if (type == "payload") return decode_payload(json, data);
  if (type == "sas-confirm") {
    const std::string_view description = json.string("/description").value_or("");
    return SasConfirm{key_member(json, "/transcript_hash"),
                      std::string(description.size() <= kMaxDescriptionBytes ? description : "")};
  }
  if (const std::optional<bool> success = json.boolean("/success"); type == "complete" && success) {
    return Complete{*success};
  }
  if (const std::optional<std::string_view> reason = json.string("/reason"); type == "abort" && reason) {
    return Abort{named<AbortReason>(kAbortReasonNames, reason).value_or(AbortReason::protocol_error)};
  }
  return std::nullopt;
}

}  // namespace pssp::pairing
