#include "pairing/protocol/secret_json.h"

#include <simdjson.h>

#include "common/crypto/primitives.h"
#include "pairing/protocol/secret_text.h"

namespace pssp::pairing {

struct SecretJson::Document {
  template <typename T>
  std::optional<T> get(std::string_view pointer) const {
    T value{};
    if (!valid || parsed.root().at_pointer(pointer).get(value) != simdjson::SUCCESS) return std::nullopt;
    return value;
  }

  simdjson::dom::document parsed;
  bool valid = false;
};

SecretJson::SecretJson(std::string_view text) : document_(std::make_unique<Document>()) {
  // Given padded input, simdjson makes no copy of its own but the unescaped strings.
  SecretText padded(text);
  padded.append_zeros(simdjson::SIMDJSON_PADDING);
  simdjson::dom::parser parser;
  document_->valid =
      parser.parse_into_document(document_->parsed, padded.view().data(), text.size(), false).error() ==
      simdjson::SUCCESS;
}

SecretJson::~SecretJson() {
  const simdjson::dom::document& parsed = document_->parsed;
  // The size is that of dom::document::allocate, without its rounding up.
  if (parsed.string_buf) {
    crypto::wipe(parsed.string_buf.get(), 5 * parsed.capacity() / 3 + simdjson::SIMDJSON_PADDING);
  }
}

bool SecretJson::has(std::string_view pointer) const {
  return document_->valid && document_->parsed.root().at_pointer(pointer).error() == simdjson::SUCCESS;
}

std::optional<std::string_view> SecretJson::string(std::string_view pointer) const {
  return document_->get<std::string_view>(pointer);
}

std::optional<uint64_t> SecretJson::integer(std::string_view pointer) const {
  return document_->get<uint64_t>(pointer);
}

std::optional<bool> SecretJson::boolean(std::string_view pointer) const {
  return document_->get<bool>(pointer);
}

}  // namespace pssp::pairing
