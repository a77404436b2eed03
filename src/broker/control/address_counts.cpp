#include "broker/control/address_counts.h"

#include <netinet/in.h>

#include "common/base/bytes.h"

namespace pssp::control {
namespace {

// IPv4 addresses are counted within IPv6's multicast range, from which no connection comes.
constexpr uint64_t kIpv4Sources = 0xFFFF'FFFF'0000'0000;

uint64_t source_of(const SocketAddress& from) {
  if (from.family() == AF_INET) {
    return kIpv4Sources | ntohl(reinterpret_cast<const sockaddr_in*>(from.get())->sin_addr.s_addr);
  }
  const in6_addr& ip = reinterpret_cast<const sockaddr_in6*>(from.get())->sin6_addr;
  const auto* bytes = reinterpret_cast<const char*>(ip.s6_addr);
  // A listener on [::] sees an IPv4 client in the last four bytes.
  if (IN6_IS_ADDR_V4MAPPED(&ip)) return kIpv4Sources | load_be<uint32_t>(bytes + 12);
  return load_be<uint64_t>(bytes);
}

}  // namespace

AddressCounts::Place AddressCounts::take_place(const SocketAddress& from, uint32_t limit) {
  const Key key = source_of(from);
  uint32_t& count = counts_[key];
  if (limit != 0 && count >= limit) return {nullptr, {key}};
  ++count;
  return {this, {key}};
}

void AddressCounts::Release::operator()(AddressCounts* counts) const {
  const auto entry = counts->counts_.find(key);
  --entry->second;
  if (entry->second == 0) counts->counts_.erase(entry);
}

}  // namespace pssp::control
