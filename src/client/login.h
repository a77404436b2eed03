#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "client/link.h"
#include "common/crypto/handshake.h"
#include "pssp/profile.h"

// From an address to an authenticated link. Everything here blocks, and throws pssp::Error.
namespace pssp::client {

// The protocol's additions that a broker has: see wire::feature.
struct Features {
  std::vector<std::string> names;

  bool has(std::string_view name) const { return std::find(names.begin(), names.end(), name) != names.end(); }
};

// What CONNACK says.
struct SessionTerms {
  std::chrono::seconds keep_alive{};
  uint64_t max_payload_bytes = 0;
  uint64_t max_unacked_publishes = 0;
  uint64_t max_unacked_bytes = 0;
  uint64_t last_publish_id = 0;
  Features features{};
};

struct DataSession {
  Link link;
  SessionTerms terms;
};

// A profile, checked and ready for any number of connections.
class DataLogin {
 public:
  DataLogin(Profile profile, const std::string& producer_id, std::chrono::seconds keep_alive);

  const std::string& client_id() const { return profile_.client_id; }
  // For the connections that follow.
  void set_producer_id(const std::string& producer_id);
  // Reads ca_file again, so that a running client follows a change of authority.
  void load_roots();
  DataSession connect(Patience patience) const;

 private:
  void start_tls(Link& link, Patience patience) const;

  Profile profile_;
  Address address_;
  std::vector<crypto::Key> pins_;
  std::optional<crypto::TlsContext> tls_;
  std::chrono::seconds keep_alive_;
  ByteBuffer connect_frame_;
};

Link connect_management(const Address& address, const std::vector<crypto::Key>& pins,
                        crypto::ServiceIdentity service, Patience patience);

std::vector<crypto::Key> parse_pins(const std::vector<std::string>& texts);

}  // namespace pssp::client
