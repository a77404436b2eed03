#include "push_gateway/cbor_document.h"

#include <cbor.h>

#include <algorithm>
#include <limits>

#include "common/base/bytes.h"

namespace pssp::push_gateway {
namespace {

// libcbor allocates whatever size a container claims, and frees by recursion. So a first pass, which
// allocates nothing, counts the items that the document announces.
bool is_small_and_definite(std::string_view bytes) {
  cbor_callbacks callbacks = cbor_empty_callbacks;
  callbacks.array_start = [](void* count, auto size) {
    *static_cast<size_t*>(count) += std::min<size_t>(size, CborDocument::kMaxItems);
  };
  callbacks.map_start = [](void* count, auto size) {
    *static_cast<size_t*>(count) += 2 * std::min<size_t>(size, CborDocument::kMaxItems);
  };
  const auto refuse = [](void* count) { *static_cast<size_t*>(count) += CborDocument::kMaxItems; };
  callbacks.indef_array_start = callbacks.indef_map_start = refuse;
  callbacks.byte_string_start = callbacks.string_start = callbacks.indef_break = refuse;
  callbacks.tag = [](void* count, uint64_t) { *static_cast<size_t*>(count) += CborDocument::kMaxItems; };

  size_t announced = 1;
  for (size_t seen = 0; seen < announced; ++seen) {
    if (bytes.empty()) return false;
    const auto result = cbor_stream_decode(as_unsigned(bytes.data()), bytes.size(), &callbacks, &announced);
    if (result.status != CBOR_DECODER_FINISHED || result.read > bytes.size()) return false;
    if (announced > CborDocument::kMaxItems) return false;
    bytes.remove_prefix(result.read);
  }
  return true;
}

}  // namespace

bool CborItem::is_map() const {
  return exists() && cbor_isa_map(item_);
}

std::optional<std::string_view> CborItem::bytes() const {
  if (!exists() || !cbor_isa_bytestring(item_)) return std::nullopt;
  return std::string_view(reinterpret_cast<const char*>(cbor_bytestring_handle(item_)),
                          cbor_bytestring_length(item_));
}

std::optional<std::string_view> CborItem::text() const {
  if (!exists() || !cbor_isa_string(item_)) return std::nullopt;
  return std::string_view(reinterpret_cast<const char*>(cbor_string_handle(item_)),
                          cbor_string_length(item_));
}

std::optional<int64_t> CborItem::integer() const {
  if (!exists() || !cbor_is_int(item_)) return std::nullopt;
  const uint64_t magnitude = cbor_get_int(item_);
  if (magnitude > std::numeric_limits<int64_t>::max()) return std::nullopt;
  return cbor_isa_uint(item_) ? static_cast<int64_t>(magnitude) : -1 - static_cast<int64_t>(magnitude);
}

std::vector<CborItem> CborItem::elements() const {
  if (!exists() || !cbor_isa_array(item_)) return {};
  cbor_item_t** first = cbor_array_handle(item_);
  return {first, first + cbor_array_size(item_)};
}

template <typename Predicate>
CborItem CborItem::find(Predicate is_key) const {
  CborItem found;
  for (size_t i = 0; is_map() && i < cbor_map_size(item_); ++i) {
    const cbor_pair& pair = cbor_map_handle(item_)[i];
    if (!is_key(CborItem(pair.key))) continue;
    if (found.exists()) return CborItem();
    found = CborItem(pair.value);
  }
  return found;
}

CborItem CborItem::operator[](std::string_view key) const {
  return find([&](CborItem candidate) { return candidate.text() == key; });
}

CborItem CborItem::operator[](int64_t key) const {
  return find([&](CborItem candidate) { return candidate.integer() == key; });
}

void CborDocument::Release::operator()(cbor_item_t* item) const {
  cbor_decref(&item);
}

CborDocument CborDocument::take(std::string_view& bytes) {
  CborDocument document;
  if (!is_small_and_definite(bytes)) return document;
  cbor_load_result result{};
  document.root_.reset(cbor_load(as_unsigned(bytes.data()), bytes.size(), &result));
  if (document.root_) bytes.remove_prefix(result.read);
  return document;
}

}  // namespace pssp::push_gateway
