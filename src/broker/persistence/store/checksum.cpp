#include "broker/persistence/store/checksum.h"

#include <xxhash.h>

namespace pssp::store {

uint64_t checksum(std::string_view bytes, uint64_t key) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), key);
}

void begin_blob(ByteBuffer& blob) {
  blob.clear();
  blob.extend(kBlobHeaderBytes);
}

void finish_blob(ByteBuffer& blob, uint64_t key) {
  store_be(store_be(blob.data(), kBlobVersion), checksum(blob.view().substr(kBlobHeaderBytes), key));
}

std::optional<std::string_view> open_blob(std::string_view blob, uint64_t key) {
  ByteReader reader(blob);
  const auto version = reader.read<uint8_t>();
  const auto expected = reader.read<uint64_t>();
  if (!reader.ok() || version != kBlobVersion || expected != checksum(reader.rest(), key))
    return std::nullopt;
  return reader.rest();
}

}  // namespace pssp::store
