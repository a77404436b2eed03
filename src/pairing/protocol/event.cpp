#include "pairing/protocol/event.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/crypto/primitives.h"
#include "pairing/protocol/hex.h"
#include "pairing/protocol/nip44.h"

namespace pssp::pairing {
namespace {

template <size_t Size>
std::array<uint8_t, Size> hex_member(const json::Object& object, std::string_view name) {
  const auto bytes = parse_hex<Size>(object.string(name));
  if (!bytes) throw json::Error(concat("member \"", name, "\" must be ", 2 * Size, " lower-case hex digits"));
  return *bytes;
}

std::vector<std::string> tag_from_json(const json::Value& value) {
  const json::Array* parts = value.if_array();
  if (parts == nullptr) throw json::Error("a tag must be an array");
  std::vector<std::string> tag;
  for (const json::Value& part : *parts) {
    if (part.if_string() == nullptr) throw json::Error("a tag must hold only strings");
    tag.push_back(*part.if_string());
  }
  return tag;
}

// NIP-01 fixes the bytes that are hashed: these seven escapes, and everything else raw.
std::string canonical_string(std::string_view text) {
  std::string out = "\"";
  for (const char character : text) {
    if (const char letter = json_escape_letter(character)) {
      out += {'\\', letter};
    } else {
      out += character;
    }
  }
  return out + '"';
}

}  // namespace

Event Event::from_json(const json::Value& value) {
  const json::Object* object = value.if_object();
  if (object == nullptr) throw json::Error("an event must be an object");
  Event event;
  event.id = hex_member<32>(*object, "id");
  event.author = hex_member<32>(*object, "pubkey");
  event.kind = object->integer("kind");
  event.created_at = object->integer("created_at");
  event.content = object->string("content");
  event.signature = hex_member<64>(*object, "sig");
  for (const json::Value& tag : object->array("tags")) event.tags.push_back(tag_from_json(tag));
  return event;
}

json::Object Event::to_json() const {
  return {{"id", hex(id)},
          {"pubkey", hex(author)},
          {"created_at", created_at},
          {"kind", kind},
          {"tags", json::Array(tags.begin(), tags.end())},
          {"content", content},
          {"sig", hex(signature)}};
}

EventId Event::computed_id() const {
  std::string text = concat("[0,\"", hex(author), "\",", created_at, ',', kind, ",[");
  for (const std::vector<std::string>& tag : tags) {
    text += &tag == tags.data() ? "[" : ",[";
    for (const std::string& part : tag)
      text += concat(&part == tag.data() ? "" : ",", canonical_string(part));
    text += ']';
  }
  return crypto::sha256(concat(text, "],", canonical_string(content), ']'));
}

void Event::sign(const KeyPair& keys) {
  author = keys.public_key();
  id = computed_id();
  signature = keys.sign(as_view(id));
}

bool Event::is_authentic() const {
  return id == computed_id() && verify_signature(author, as_view(id), signature);
}

bool Event::is_addressed_to(const PublicKey& recipient) const {
  const std::string wanted = hex(recipient);
  return std::any_of(tags.begin(), tags.end(), [&](const std::vector<std::string>& tag) {
    return tag.size() >= 2 && tag[0] == "p" && tag[1] == wanted;
  });
}

std::string publish_frame(const Event& event) {
  return json::Value(json::Array{"EVENT", event.to_json()}).dump();
}

size_t publish_frame_bytes(size_t plaintext_bytes) {
  constexpr uint64_t kTenDigitTime = 9'999'999'999;
  const Event empty{.created_at = kTenDigitTime, .tags = {{"p", hex(PublicKey{})}}};
  return publish_frame(empty).size() + nip44::content_bytes(plaintext_bytes);
}

}  // namespace pssp::pairing
