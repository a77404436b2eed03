#pragma once

#include <string>
#include <string_view>

#include "pairing/protocol/message.h"
#include "pssp/profile.h"

// How a profile or a file travels as a `custom` payload, and what the target makes of a payload.
namespace pssp::pairing::commands {

struct Parcel {
  Payload payload;
  // Safe to print, and free of secrets.
  std::string description;
};

// Both throw a Failure or an Error. A profile takes along the certificates of its `ca_file`.
Parcel pack_profile(const Profile& profile);
Parcel pack_file(const std::string& path);

struct Unpacked {
  SecretText contents;
  // If not empty, `contents` expects them at ca_path_for(the output).
  std::string ca_certificates;
  std::string description;
};

std::string ca_path_for(const std::string& output_path);

// A payload that is none of our envelopes is kept byte for byte. Throws a Failure for a broken envelope.
// Nothing in the payload can choose a path.
Unpacked unpack(const Payload& payload, const std::string& output_path);

// Throws a Failure if store() is bound to, so that nobody compares codes in vain.
void check_can_create(const std::string& path);
// With mode 0600, and without replacing anything. On a Failure no file is left.
void store(const Unpacked& unpacked, const std::string& output_path);

}  // namespace pssp::pairing::commands
