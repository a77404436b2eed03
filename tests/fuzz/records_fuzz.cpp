// Random bytes never pass the tag, so the input is sealed first, and then cut up and damaged.

#include "common/crypto/records.h"
#include "fuzz.h"

namespace pssp::fuzz {
namespace {

constexpr crypto::Key kKey{7};
constexpr uint64_t kFirstCounter = crypto::kRecordsPerKey - 2;  // So that a rekey is crossed.

bool open_in_chunks(std::string_view sealed, size_t chunk_bytes, ByteBuffer& plaintext) {
  crypto::RecordStream receiver(kKey, kKey, kFirstCounter);
  while (!sealed.empty()) {
    if (!receiver.open(take_chunk(sealed, chunk_bytes), plaintext)) return false;
    if (chunk_bytes % 2 == 0) receiver.shrink();
  }
  return true;
}

}  // namespace

void run(std::string_view input) {
  const size_t record_bytes = 1 + take_byte(input);
  const size_t chunk_bytes = 1 + take_byte(input);
  const size_t damage_at = take_byte(input);
  const uint8_t damage = take_byte(input);

  ByteBuffer forged;
  open_in_chunks(input, chunk_bytes, forged);
  require(forged.empty());

  crypto::RecordStream sender(kKey, kKey, kFirstCounter);
  ByteBuffer sealed;
  for (std::string_view rest = input; !rest.empty();) sender.seal(take_chunk(rest, record_bytes), sealed);

  ByteBuffer opened;
  if (damage == 0 || damage_at >= sealed.size()) {
    require(open_in_chunks(sealed.view(), chunk_bytes, opened) && opened.view() == input);
    return;
  }
  // Exactly the records before the damaged one come out.
  sealed.data()[damage_at] ^= static_cast<char>(damage);
  open_in_chunks(sealed.view(), chunk_bytes, opened);
  const size_t sound_records =
      damage_at / (crypto::kRecordLengthBytes + record_bytes + crypto::kRecordTagBytes);
  require(opened.view() == input.substr(0, sound_records * record_bytes));
}

}  // namespace pssp::fuzz
