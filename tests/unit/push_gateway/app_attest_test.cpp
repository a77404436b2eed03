#include "push_gateway/app_attest.h"

#include <doctest/doctest.h>

#include <functional>

#include "common/base/encoding.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "push_gateway/cbor_document.h"
#include "push_gateway/digest.h"
#include "unit/support/vectors.h"

namespace pssp::push_gateway {
namespace {

// One proof by a real device, with all that is needed to check it.
struct DeviceSample {
  std::string id;
  AttestPolicy policy;
  std::string key_id;
  std::string public_key;
  std::string object;
  std::string client_data;
  json::Object facts;

  std::string attest() const {
    return verify_attestation(policy, object, key_id, client_data, facts.integer("verify_at_unix"));
  }
  uint32_t check_assertion() const {
    return verify_assertion(policy, object, public_key, client_data, facts.integer("previous_counter"));
  }
  DeviceSample changed(const std::function<void(DeviceSample&)>& change) const {
    DeviceSample copy = *this;
    change(copy);
    return copy;
  }
};

// `kind` is "attestation" or "assertion".
std::vector<DeviceSample> load_samples(std::string_view kind) {
  const std::string text = test::read_public_vectors("app-attest/app-attest-samples.json");
  const std::string root = test::read_public_vectors("app-attest/Apple_App_Attestation_Root_CA.pem");
  std::vector<DeviceSample> samples;
  const json::Object file = json::parse_object(text);
  for (const json::Value& entry : file.array("samples")) {
    const json::Object& sample = *entry.if_object();
    const json::Object* proof = sample.find(kind)->if_object();
    if (proof == nullptr) continue;
    const bool is_development = sample.find("environment")->dump() == R"("development")";
    samples.push_back({.id = sample.string("id"),
                       .policy = {.root_der = certificate_der(root).value(),
                                  .app_id = concat(sample.string("team_id"), '.', sample.string("bundle_id")),
                                  .environment = is_development ? AttestEnvironment::development
                                                                : AttestEnvironment::production},
                       .key_id = from_base64(sample.string("key_id_b64")).value(),
                       .public_key = from_hex(sample.string("public_key_hex")).value(),
                       .object = from_base64(proof->string("object_b64")).value(),
                       .client_data = from_base64(proof->string("client_data_b64")).value(),
                       .facts = *proof});
  }
  REQUIRE(samples.size() == 4);
  return samples;
}

doctest::Contains says(const char* words) {
  return doctest::Contains(words);
}

}  // namespace

TEST_CASE("attestations by real devices verify under the pinned root" *
          test::needs_public_vectors("app-attest")) {
  for (const DeviceSample& sample : load_samples("attestation")) {
    INFO(sample.id);
    CHECK(to_hex(digest(sample.policy.root_der)) == kAppleRootSha256);
    CHECK(sample.attest() == sample.public_key);
  }
}

TEST_CASE("an attestation fails in any other context" * test::needs_public_vectors("app-attest")) {
  for (const DeviceSample& sample : load_samples("attestation")) {
    INFO(sample.id);
    const auto refused = [&](const char* why, const std::function<void(DeviceSample&)>& change) {
      CHECK_THROWS_WITH_AS(sample.changed(change).attest(), says(why), InvalidProof);
    };
    refused("other client data", [](auto& copy) { copy.client_data += ' '; });
    refused("key ID", [](auto& copy) { copy.key_id[0] ^= 1; });
    refused("another App ID", [](auto& copy) { copy.policy.app_id += 'x'; });
    refused("environment", [](auto& copy) {
      const bool was_production = copy.policy.environment == AttestEnvironment::production;
      copy.policy.environment =
          was_production ? AttestEnvironment::development : AttestEnvironment::production;
    });
    refused("expired", [](auto& copy) { copy.facts.set("verify_at_unix", 1'800'000'000); });
    refused("not yet valid", [](auto& copy) { copy.facts.set("verify_at_unix", 1'600'000'000); });
    refused("chain is invalid", [](auto& copy) {
      // Another key in the root's place.
      copy.policy.root_der[copy.policy.root_der.find("\x03\x62\x00\x04", 0, 4) + 10] ^= 1;
    });
    refused("not an apple-appattest object", [](auto& copy) { copy.object += '\0'; });
  }
}

TEST_CASE("an attestation that is altered or cut short fails" * test::needs_public_vectors("app-attest")) {
  for (const DeviceSample& sample : load_samples("attestation")) {
    std::string_view bytes = sample.object;
    const auto document = CborDocument::take(bytes);
    // Only Apple's servers can judge the receipt, and nothing here relies on it.
    const std::string_view receipt = document.root()["attStmt"]["receipt"].bytes().value();
    const size_t receipt_start = sample.object.find(receipt);
    for (size_t at = 0; at < sample.object.size(); at += 17) {
      if (at >= receipt_start && at < receipt_start + receipt.size()) continue;
      INFO(sample.id, " at byte ", at);
      CHECK_THROWS_AS(sample.changed([&](auto& copy) { copy.object[at] ^= 0x10; }).attest(), InvalidProof);
      CHECK_THROWS_AS(sample.changed([&](auto& copy) { copy.object.resize(at); }).attest(), InvalidProof);
    }
  }
}

TEST_CASE("assertions by real devices verify, once, and not when altered" *
          test::needs_public_vectors("app-attest")) {
  for (const DeviceSample& sample : load_samples("assertion")) {
    INFO(sample.id);
    const uint64_t counter = sample.facts.integer("expected_counter");
    CHECK(sample.check_assertion() == counter);
    const auto refused = [&](const char* why, const std::function<void(DeviceSample&)>& change) {
      CHECK_THROWS_WITH_AS(sample.changed(change).check_assertion(), says(why), InvalidProof);
    };
    refused("counter", [&](auto& copy) { copy.facts.set("previous_counter", counter); });
    refused("signature", [](auto& copy) { copy.client_data += ' '; });
    refused("signature", [](auto& copy) { copy.public_key.back() ^= 1; });
    refused("another App ID", [](auto& copy) { copy.policy.app_id += 'x'; });
    for (size_t at = 0; at < sample.object.size(); ++at)
      refused("", [&](auto& copy) { copy.object[at] ^= 0x10; });
  }
}

TEST_CASE("the extension policy binds only devices that report extensions" *
          test::needs_public_vectors("app-attest")) {
  for (const DeviceSample& sample : load_samples("assertion")) {
    const auto old_version =
        sample.changed([](auto& copy) { copy.policy.bundle_versions = {"no such version"}; });
    const auto odd_category = sample.changed([](auto& copy) { copy.policy.validation_categories = {200}; });
    const auto usual = sample.changed([](auto& copy) { copy.policy.validation_categories = {2, 3, 4, 5}; });
    CHECK_NOTHROW(usual.check_assertion());
    if (sample.id == "ios-27-assertion-with-extensions") {
      CHECK_THROWS_WITH(old_version.check_assertion(), says("bundle version"));
      CHECK_THROWS_WITH(odd_category.check_assertion(), says("validation category"));
    } else {
      CHECK_NOTHROW(old_version.check_assertion());
      CHECK_NOTHROW(odd_category.check_assertion());
    }
  }
}

}  // namespace pssp::push_gateway
