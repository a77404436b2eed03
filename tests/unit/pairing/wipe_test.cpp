// Looks for secrets in every block that C++ has allocated, whether it is still in use or has been freed.

#include <cstdlib>
#include <cstring>
#include <memory>

#include "devices.h"

namespace {

// While it records, blocks come from here and are never reused, so whatever was not wiped stays visible.
alignas(16) std::array<char, 16 * pssp::kMiB> arena;
size_t arena_used = 0;
bool recording = false;

}  // namespace

void* operator new(size_t size) {
  if (!recording) return std::malloc(size);
  char* block = arena.data() + arena_used;
  arena_used += (size / 16 + 1) * 16;
  if (arena_used > arena.size()) std::abort();
  return block;
}
__attribute__((noinline)) void operator delete(void* block) noexcept {
  if (block < arena.data() || block >= arena.data() + arena.size()) std::free(block);
}
// The sanitizers bring their own of each of these, which would not call the two above.
void* operator new[](size_t size) {
  return operator new(size);
}
void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept {
  return operator new(size);
}
void* operator new[](size_t size, const std::nothrow_t& /*tag*/) noexcept {
  return operator new(size);
}
void operator delete(void* block, size_t /*size*/) noexcept {
  operator delete(block);
}
void operator delete[](void* block) noexcept {
  operator delete(block);
}
void operator delete[](void* block, size_t /*size*/) noexcept {
  operator delete(block);
}

namespace pssp::pairing {
namespace {

class WatchedDevices {
 public:
  WatchedDevices() {
    const KeyPair source_keys = KeyPair::from_private(source_key_).value();
    const KeyPair target_keys = KeyPair::from_private(target_key_).value();
    const Agreement agreed = Agreement::derive(source_keys, Role::source, target_keys.public_key(), secret_);
    for (const Key& key :
         {source_key_, target_key_, secret_, derive_session_id(secret_), agreed.sas_input,
          agreed.conversation_key, agreed.transcript_hash, source_keys.shared_x(target_keys.public_key())}) {
      secrets_.emplace_back(key.view());
      secrets_.push_back(to_hex(key.view()));
    }
    secrets_.emplace_back(kTestSecret);

    start_ = arena_used;
    recording = true;
    source = std::make_unique<Source>(Payload{.data = SecretText(kTestSecret)}, "", Timeouts{}, at(0),
                                      source_keys, secret_);
    const SecretText uri = source->invitation({RelayUrl::parse("ws://relay")}).to_uri();
    target = std::make_unique<Target>(Invitation::parse(uri.view()), Timeouts{}, at(0), target_keys);
    Devices::pass(*target, *source);
    source->approve(at(0));
    Devices::pass(*source, *target);
  }
  ~WatchedDevices() { recording = false; }

  bool holds(std::string_view secret) const {
    return memmem(arena.data() + start_, arena_used - start_, secret.data(), secret.size()) != nullptr;
  }
  size_t secrets_in_memory() const {
    return std::count_if(secrets_.begin(), secrets_.end(),
                         [this](const auto& secret) { return holds(secret); });
  }

  std::unique_ptr<Source> source;
  std::unique_ptr<Target> target;

 private:
  Key source_key_ = random_key();
  Key target_key_ = random_key();
  Key secret_ = random_key();
  std::vector<std::string> secrets_;
  size_t start_ = 0;
};

TEST_CASE_FIXTURE(WatchedDevices, "no secret outlives a session") {
  // The search does find the keys of a live session, but the payload is nowhere in clear before approval.
  CHECK(secrets_in_memory() == 6);
  CHECK_FALSE(holds(kTestSecret));
  SUBCASE("that completes") {
    target->approve(at(0));
    CHECK(holds(kTestSecret));
    target->complete(true, at(0));
    Devices::pass(*target, *source);
  }
  SUBCASE("that is refused") {
    target->abort(AbortReason::user_denied, at(0));
    Devices::pass(*target, *source);
  }
  SUBCASE("that times out") {
    source->on_time(at(120));
    target->on_time(at(120));
  }
  SUBCASE("that is destroyed") {
    target->approve(at(0));
    source.reset();
    target.reset();
  }
  CHECK(secrets_in_memory() == 0);
}

}  // namespace
}  // namespace pssp::pairing
