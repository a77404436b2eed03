#include "pairing/commands/parcel.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "common/base/encoding.h"
#include "common/base/file.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "pairing/protocol/nip44.h"
#include "pairing/protocol/secret_json.h"

namespace pssp::pairing::commands {
namespace {

constexpr std::string_view kProfileApp = "org.pssp.profile";
constexpr std::string_view kFileApp = "org.pssp.file";
constexpr uint64_t kEnvelopeVersion = 1;
// In the order of Profile::Security.
constexpr std::array<std::string_view, 3> kSecurityModes = {"aes-only", "tls", "plaintext"};

std::string base_name(const std::string& path) {
  return path.substr(path.rfind('/') + 1);
}

std::string describe(const Profile& profile) {
  return concat("a PSSP profile for \"", profile.client_id, "\" at ", printable(profile.address, 100));
}

// Up to the value of `data`.
SecretText open_envelope(std::string_view app) {
  return SecretText(concat(R"({"app":")", app, R"(","version":)", kEnvelopeVersion, R"(,"data":)"));
}

// A PEM file may hold a private key beside its certificates, and that must not travel.
std::string certificates_in(const std::string& path) {
  constexpr std::string_view kBegin = "-----BEGIN CERTIFICATE-----";
  constexpr std::string_view kEnd = "-----END CERTIFICATE-----";
  const SecretText file = SecretText::take(read_file(path, kMiB));
  const std::string_view text = file.view();
  std::string certificates;
  for (size_t begin = 0, end = 0; (begin = text.find(kBegin, end)) != text.npos;) {
    end = text.find(kEnd, begin);
    if (end == text.npos) break;
    certificates += concat(text.substr(begin, end - begin), kEnd, '\n');
  }
  if (certificates.empty()) throw Failure(concat(printable(path), " holds no PEM certificate"));
  return certificates;
}

std::string text_member(const SecretJson& envelope, std::string_view name) {
  const std::string pointer = concat("/data/", name);
  const std::optional<std::string_view> text = envelope.string(pointer);
  if (!text && envelope.has(pointer)) throw Failure(concat(name, " must be a string"));
  return std::string(text.value_or(""));
}

Unpacked unpack_profile(const SecretJson& envelope, const std::string& output_path) try {
  const auto* mode =
      std::find(kSecurityModes.begin(), kSecurityModes.end(), text_member(envelope, "security"));
  if (mode == kSecurityModes.end()) throw Failure("security is not a mode that this program knows");
  Unpacked unpacked{.ca_certificates = text_member(envelope, "ca_pem")};
  Profile profile{.address = text_member(envelope, "address"),
                  .security = static_cast<Profile::Security>(mode - kSecurityModes.begin()),
                  .ca_file = unpacked.ca_certificates.empty() ? "" : base_name(ca_path_for(output_path)),
                  .server_name = text_member(envelope, "server_name"),
                  .client_id = text_member(envelope, "client_id"),
                  .username = text_member(envelope, "username"),
                  .password = text_member(envelope, "password")};
  while (envelope.has(concat("/data/pins/", profile.pins.size()))) {
    profile.pins.push_back(text_member(envelope, concat("pins/", profile.pins.size())));
  }
  unpacked.contents = SecretText::take(profile.to_toml());
  unpacked.description = describe(profile);
  crypto::wipe(profile.password);
  return unpacked;
} catch (const std::runtime_error& error) {
  throw Failure(concat("the other device sent an unusable profile: ", error.what()));
}

}  // namespace

Parcel pack_profile(const Profile& profile) {
  profile.validate();
  json::Object members{{"address", profile.address},
                       {"security", kSecurityModes.at(static_cast<size_t>(profile.security))},
                       {"client_id", profile.client_id},
                       {"username", profile.username}};
  if (!profile.pins.empty()) members.set("pins", profile.pins);
  if (!profile.server_name.empty()) members.set("server_name", profile.server_name);
  if (!profile.ca_file.empty()) members.set("ca_pem", certificates_in(profile.ca_file));
  // The password stays out of the tree, which is not wiped.
  SecretText envelope = open_envelope(kProfileApp);
  envelope.append(R"({"password":)").append_json_string(profile.password).append(",");
  envelope.append(members.dump().substr(1)).append("}");
  return {{.data = std::move(envelope)}, describe(profile)};
}

Parcel pack_file(const std::string& path) {
  const SecretText contents = SecretText::take(read_file(path, nip44::kMaxPlaintextBytes));
  if (contents.size() == 0) throw Failure(concat(printable(path), " is empty"));
  std::string description =
      concat("the file \"", printable(base_name(path), 50), "\" (", contents.size(), " bytes)");
  // Text goes as it is, for any NIP-AB target to use, unless it could be taken for an envelope.
  const std::string_view app = "org.pssp.";
  const bool plain = is_valid_utf8(contents.view()) && contents.view().find('\0') == std::string_view::npos &&
                     !SecretJson(contents.view()).string("/app").value_or("").starts_with(app);
  if (plain) return {{.data = contents}, std::move(description)};
  SecretText envelope = open_envelope(kFileApp);
  envelope.append_json_string(SecretText::take(to_base64(contents.view())).view()).append("}");
  return {{.data = std::move(envelope)}, std::move(description)};
}

std::string ca_path_for(const std::string& output_path) {
  return output_path + ".ca.pem";
}

Unpacked unpack(const Payload& payload, const std::string& output_path) {
  const SecretJson envelope(payload.data.view());
  const std::optional<std::string_view> app = envelope.string("/app");
  SecretText contents = payload.data;
  if (payload.type == PayloadType::custom && (app == kProfileApp || app == kFileApp)) {
    if (envelope.integer("/version") != kEnvelopeVersion) {
      throw Failure("the other device sent a format that this program does not know: update it");
    }
    if (app == kProfileApp) return unpack_profile(envelope, output_path);
    const std::optional<std::string_view> encoded = envelope.string("/data");
    std::optional<std::string> bytes = encoded ? from_base64(*encoded) : std::nullopt;
    if (!bytes) throw Failure("the other device sent a file that is not valid base64");
    contents = SecretText::take(std::move(*bytes));
  }
  std::string description = concat("a secret of ", contents.size(), " bytes");
  return {.contents = std::move(contents), .description = std::move(description)};
}

void check_can_create(const std::string& path) {
  if (path_exists(path)) throw Failure(concat(printable(path), " already exists, and is never overwritten"));
  if (base_name(path).empty()) throw Failure(concat('"', printable(path), "\" is not the name of a file"));
  if (access((parent_directory(path) + "/.").c_str(), W_OK) != 0) {
    throw_system_failure(concat("cannot create ", printable(path)));
  }
}

// The profile comes last, so that it never exists without its certificates.
void store(const Unpacked& unpacked, const std::string& output_path) {
  const bool has_certificates = !unpacked.ca_certificates.empty();
  if (has_certificates) write_private_file(ca_path_for(output_path), unpacked.ca_certificates);
  try {
    write_private_file(output_path, unpacked.contents.view());
  } catch (const Failure&) {
    if (has_certificates) unlink(ca_path_for(output_path).c_str());
    throw;
  }
}

}  // namespace pssp::pairing::commands
