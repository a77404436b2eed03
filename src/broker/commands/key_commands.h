#pragma once

#include <string>

#include "common/crypto/keys.h"

// Each prints one key, and nothing else.
namespace pssp::commands {

void generate_aes_only_private_key();

// Writes the private key, never over another file, and prints the public one.
void generate_management_service_key(const std::string& private_key_file);

void print_public_key(crypto::KeyType type, const std::string& private_key_file);

}  // namespace pssp::commands
