#include "bench/load/target.h"

#include "client/login.h"
#include "common/base/failure.h"

namespace pssp::bench {

Address required_address(const Options& options) {
  const std::optional<Address> address = Address::parse(options.address);
  if (!address) throw Failure("--address must be given, as HOST:PORT");
  return *address;
}

Target::Target(const Options& options) {
  if (options.protocol == Protocol::pssp) {
    if (!options.address.empty())
      throw Failure("a PSSP broker's address comes from --profile, not --address");
    profile = options.profile.empty() ? Profile::from_environment() : Profile::load(options.profile);
    address = Address::parse(profile.address).value_or(Address{});
    pins = client::parse_pins(profile.pins);
    if (profile.server_name.empty()) profile.server_name = address.host;
    if (profile.security == Profile::Security::tls) tls = crypto::TlsContext::client(profile.ca_file);
  } else {
    address = required_address(options);
    if (options.protocol == Protocol::mqtt && !options.profile.empty())
      profile = Profile::load(options.profile);
  }
  socket_address = resolve(address).front();
}

}  // namespace pssp::bench
