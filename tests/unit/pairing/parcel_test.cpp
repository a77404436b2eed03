#include "pairing/commands/parcel.h"

#include "common/base/file.h"
#include "common/base/text.h"
#include "devices.h"
#include "unit/support/files.h"

namespace pssp::pairing::commands {
namespace {

const std::string kCertificate = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";

struct ParcelRig {
  test::TemporaryDirectory folder;
  std::string output = folder.file("out");
  Profile profile{
      .address = "[::1]:6688", .client_id = "recorder", .username = "u", .password = "p\"\\é word"};

  Unpacked unpack_text(std::string_view text) const { return unpack({.data = SecretText(text)}, output); }
};

TEST_CASE_FIXTURE(ParcelRig, "a profile arrives as it left") {
  profile.pins = {std::string(43, 'A'), std::string(42, 'B') + 'A'};
  const Parcel parcel = pack_profile(profile);
  CHECK(parcel.description == "a PSSP profile for \"recorder\" at [::1]:6688");
  store(unpack(parcel.payload, output), output);
  CHECK(Profile::load(output).to_toml() == profile.to_toml());
}

TEST_CASE_FIXTURE(ParcelRig, "a TLS profile takes its certificates along, and no key") {
  profile.security = Profile::Security::tls;
  profile.ca_file = folder.file("bundle.pem");
  write_private_file(profile.ca_file, concat(kCertificate, "a private key\n", kCertificate));
  const Unpacked unpacked = unpack(pack_profile(profile).payload, output);
  SUBCASE("beside the profile") {
    store(unpacked, output);
    CHECK(read_file(Profile::load(output).ca_file, kKiB) == kCertificate + kCertificate);
    CHECK(Profile::load(output).ca_file == output + ".ca.pem");
  }
  SUBCASE("or not at all") {
    write_private_file(output, "older");
    CHECK_THROWS_AS(store(unpacked, output), Failure);
    CHECK(read_file(output, kKiB) == "older");
    CHECK_FALSE(path_exists(ca_path_for(output)));
  }
}

TEST_CASE_FIXTURE(ParcelRig, "any file arrives byte for byte") {
  for (const std::string& contents : {std::string("text\r\n"), std::string("\xff\0\x80", 3),
                                      std::string(R"({"app":"org.pssp.file","version":1,"data":"AAAA"})")}) {
    write_private_file(output, contents, IfExists::replace);
    CHECK(unpack(pack_file(output).payload, output).contents.view() == contents);
  }
}

TEST_CASE_FIXTURE(ParcelRig, "a broken envelope is refused, and none can name a path") {
  const std::string start =
      R"({"app":"org.pssp.profile","version":1,"data":{"security":"tls","address":"a:1",)"
      R"("client_id":"c","username":"u")";
  for (const std::string& text : std::vector<std::string>{
           R"({"app":"org.pssp.file","version":2,"data":"AAAA"})", R"({"app":"org.pssp.file","version":1})",
           R"({"app":"org.pssp.file","version":1,"data":"!"})", R"({"app":"org.pssp.profile","version":1})",
           start + "}}", start + R"(,"password":"p","server_name":1}})"}) {
    CHECK_THROWS_AS(unpack_text(text), Failure);
  }
  const Unpacked unpacked = unpack_text(start + R"(,"password":"p","ca_file":"/elsewhere"}})");
  CHECK(unpacked.contents.view().find("ca_file") == std::string::npos);
}

}  // namespace
}  // namespace pssp::pairing::commands
