#include "push_gateway/api_request.h"

#include <algorithm>

#include "common/base/encoding.h"
#include "common/base/text.h"
#include "common/crypto/identifiers.h"
#include "common/wire/topic.h"

namespace pssp::push_gateway {
namespace {

struct BinaryMember {
  std::string_view name;
  std::string_view encoding;
  std::string (*encode)(std::string_view);
  std::optional<std::string> (*decode)(std::string_view);
  size_t min_bytes;
  size_t max_bytes;
};

constexpr BinaryMember kBinaryMembers[] = {
    {"challenge", "unpadded base64url", to_base64url, from_base64url, 32, 32},
    {"key_id", "padded base64", to_base64, from_base64, 32, 32},
    {"attestation", "padded base64", to_base64, from_base64, 1, 16384},
    {"assertion", "padded base64", to_base64, from_base64, 1, 1024},
    {"endpoint", "lower-case hexadecimal", to_hex, from_hex, 1, 512},
};

const BinaryMember* find_binary_member(std::string_view name) {
  const auto* found = std::find_if(std::begin(kBinaryMembers), std::end(kBinaryMembers),
                                   [&](const BinaryMember& member) { return member.name == name; });
  return found == std::end(kBinaryMembers) ? nullptr : found;
}

// Each value has one spelling, so that device and gateway build the same transcript.
void check_member(const json::Object& body, std::string_view name) {
  const auto require = [&](bool condition, std::string_view rule) {
    if (!condition) throw json::Error(concat(name, " must be ", rule));
  };
  if (const BinaryMember* member = find_binary_member(name)) {
    const std::string bytes = member->decode(body.string(name)).value_or("");
    const std::string range = member->min_bytes == member->max_bytes ? "" : concat(member->min_bytes, " to ");
    require(bytes.size() >= member->min_bytes && bytes.size() <= member->max_bytes &&
                member->encode(bytes) == body.string(name),
            concat(range, member->max_bytes, " bytes in ", member->encoding));
  } else if (name == "challenge_id" || name == "installation_handle") {
    require(crypto::is_uuid(body.string(name)), "a lower-case UUID");
  } else if (name == "app_profile" || name == "broker_id" || name == "subject") {
    require(wire::is_valid_name(body.string(name)), wire::kNameRule);
  } else {
    body.integer(name, name == "not_before" ? 0 : 1);
  }
}

}  // namespace

void check_api_version(const json::Object& body) {
  if (body.integer("v") != 1) throw json::Error("v must be 1");
}

SignedRequest::SignedRequest(const SignedRoute& route, std::string_view audience, json::Object body)
    : body_(std::move(body)) {
  check_api_version(body_);
  json::Object signed_members{{"v", 1}, {"audience", concat(audience, route.path)}};
  std::vector<std::string_view> names{"challenge_id", "challenge"};
  names.insert(names.end(), route.fields.begin(), route.fields.end());
  for (const auto& member : body_.members()) {
    const std::string& name = member.first;
    if (name != "v" && name != route.proof && std::find(names.begin(), names.end(), name) == names.end()) {
      throw json::Error(concat("unknown member ", printable(name, 64)));
    }
  }
  for (const std::string_view name : names) {
    check_member(body_, name);
    signed_members.set(name, *body_.find(name));
  }
  check_member(body_, route.proof);
  transcript_ = concat(route.domain, '\n', signed_members.dump());
}

std::string SignedRequest::bytes(std::string_view name) const {
  return find_binary_member(name)->decode(text(name)).value();
}

}  // namespace pssp::push_gateway
