#include "common/crypto/wide_gcm.h"

#include <cstdlib>
#include <memory>

#include "common/base/bytes.h"
#include "common/base/failure.h"

#ifdef PSSP_HAS_IPSEC_MB
#define NO_COMPAT_IMB_API_053  // Its old macros have names such as SHA1.
#include <intel-ipsec-mb.h>
#endif

namespace pssp::crypto::wide_gcm {
namespace {

enum class Direction { encrypt, decrypt };

#ifdef PSSP_HAS_IPSEC_MB

using Manager = std::unique_ptr<IMB_MGR, decltype(&free_mb_mgr)>;

Manager make_manager() {
  // Its structures grow between releases that have the same soname.
  const bool is_as_built = imb_get_version() == IMB_VERSION_NUM;
  // The library asks only the CPU, not whether the kernel saves these registers.
  const bool has_registers = __builtin_cpu_supports("avx512f");
  Manager manager(is_as_built && has_registers ? alloc_mb_mgr(0) : nullptr, free_mb_mgr);
  if (manager && (manager->features & IMB_CPUFLAGS_AVX512_T2) == IMB_CPUFLAGS_AVX512_T2) {
    init_mb_mgr_avx512(manager.get());
    if (manager->imb_errno == 0) return manager;
  }
  return {nullptr, free_mb_mgr};
}

// Threads share it: the calls below only read its function pointers, and queue no job in it. It is never
// freed, since a client's thread may outlive main().
const IMB_MGR* find_manager() {
  static const IMB_MGR* const manager = make_manager().release();
  return manager;
}

// The tag is all zeros if the library refuses its arguments, which it has no other way to tell one thread.
Tag transform(Direction direction, const Key& key, const Nonce& nonce, std::string_view associated,
              std::string_view input, char* output) {
  const IMB_MGR* manager = find_manager();
  alignas(64) gcm_key_data schedule;
  gcm_context_data state;
  Tag tag{};
  manager->gcm256_pre(key.data(), &schedule);
  const auto run = direction == Direction::encrypt ? manager->gcm256_enc : manager->gcm256_dec;
  run(&schedule, &state, as_unsigned(output), as_unsigned(input.data()), input.size(),
      as_unsigned(nonce.data()), as_unsigned(associated.data()), associated.size(), tag.data(), tag.size());
  wipe(&schedule, sizeof schedule);
  wipe(&state, sizeof state);
  return tag;
}

#else

const void* find_manager() {
  return nullptr;
}

Tag transform(Direction, const Key&, const Nonce&, std::string_view, std::string_view, char*) {
  std::abort();
}

#endif

bool is_refusal(const Tag& tag) {
  return constant_time_equal(as_view(tag), as_view(Tag{}));
}

}  // namespace

bool is_available() {
  return find_manager() != nullptr;
}

Tag seal(const Key& key, const Nonce& nonce, std::string_view associated, std::string_view plaintext,
         char* ciphertext) {
  const Tag tag = transform(Direction::encrypt, key, nonce, associated, plaintext, ciphertext);
  PSSP_CHECK(!is_refusal(tag));
  return tag;
}

bool open(const Key& key, const Nonce& nonce, std::string_view associated, std::string_view ciphertext,
          std::string_view tag, char* plaintext) {
  const Tag expected = transform(Direction::decrypt, key, nonce, associated, ciphertext, plaintext);
  return !is_refusal(expected) && constant_time_equal(as_view(expected), tag);
}

}  // namespace pssp::crypto::wide_gcm
