#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace pssp {

// A host name or IP address, and a port.
struct Address {
  std::string host;
  uint16_t port = 0;

  // "host:port" or "[IPv6]:port". Port 0 is accepted: a listener takes it as "any".
  static std::optional<Address> parse(std::string_view text);
  std::string to_string() const;
  bool operator==(const Address&) const = default;
};

struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  int family() const { return storage.ss_family; }
  bool is_loopback() const;
  Address numeric() const;
};

// At least one TCP address, or throws a Failure. It may block on DNS.
std::vector<SocketAddress> resolve(const Address& address);

}  // namespace pssp
