#include "broker/commands/key_commands.h"

#include "broker/config/keys.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/console/console.h"

namespace pssp::commands {

void generate_aes_only_private_key() {
  console::print(crypto::key_to_text(crypto::random_key()));
}

void generate_management_service_key(const std::string& private_key_file) {
  const crypto::Key key = crypto::random_key();
  write_private_file(private_key_file, crypto::private_key_to_pem(crypto::KeyType::ed25519, key));
  console::print(crypto::key_to_text(crypto::public_key(crypto::KeyType::ed25519, key)));
}

void print_public_key(crypto::KeyType type, const std::string& private_key_file) {
  const crypto::Key key = config::read_key_file(type, private_key_file);
  if (is_readable_by_others(private_key_file)) {
    console::remark(concat("pssp-broker: warning: other users can read this key; run chmod 600 ",
                           printable(private_key_file)));
  }
  console::print(crypto::key_to_text(crypto::public_key(type, key)));
}

}  // namespace pssp::commands
