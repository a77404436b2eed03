#pragma once

#include <memory>

#include "broker/control/hash_pool.h"
#include "broker/control/login/pending_logins.h"
#include "broker/control/peer.h"
#include "broker/control/storage_client.h"
#include "common/crypto/handshake.h"
#include "common/wire/requests.h"

namespace pssp::control {

// A data connection, from accept until a core takes it or it is refused. Its ID becomes the session's.
//
// At each moment a login waits either for its client, or for the broker: for its share of public-key work,
// the database or a hash worker. Only the first kind of wait counts towards login_timeout_seconds.
class Login final : public FramedPeer, public std::enable_shared_from_this<Login> {
 public:
  struct Services {
    HashPool& hashes;
    StorageClient& storage;
    CoreClient& cores;
  };

  // `listener` is an index into the configuration's listeners. `services` and `pending` outlive the login.
  Login(const PeerHost& host, Arrival arrival, size_t listener, const Services& services,
        PendingLogins& pending);
  ~Login() override;

  void start();
  // Called when the login has reached the front of `to_greet` or `to_continue`.
  void work_on_handshake();
  // Closes a silent login, to make room for a new connection.
  void give_way();
  // Called once PendingLogins::stop_error is set.
  void stop();

 private:
  enum class Step {
    handshake,
    awaiting_connect,
    verifying,
    // The socket leaves the loop before the session is admitted, so that the answer is passed to a core in
    // the same instant and no cut can fall between the two. From here on only that answer ends the login.
    admitting,
  };

  void on_input(std::string_view bytes) override;
  void on_hangup(int error) override;
  void on_ending() override;
  void on_closed() override { stop_waiting_for_client(); }
  void on_detached(UniqueFd socket, ByteBuffer unsent) override;
  json::Object identity() const override;

  void join_queue(std::deque<std::weak_ptr<Login>>& queue);
  void wait_for_client();
  void stop_waiting_for_client();
  // Counts input against the memory budget. Returns false if it is more than this login may have.
  bool charge(size_t bytes);
  void exchange_keys(std::string_view bytes);
  void read_frames(std::string_view bytes);
  void read_connect();
  void verify(messages::PrincipalPtr principal);
  void on_verified(auth::Verification verification);
  void on_admission(uint32_t core, StorageClient::Admission admission);
  void hand_over(uint32_t core, messages::Admitted admitted);
  void refuse_detached(const wire::Error& error);

  const Services& services_;
  PendingLogins& pending_;
  const size_t listener_;
  const config::Security security_;
  const config::Seconds timeout_;
  Duration waited_{};                    // For the client, without the present wait.
  std::optional<Instant> silent_since_;  // The login's key in PendingLogins::silent, while it is there.
  Step step_ = Step::handshake;
  bool is_queued_ = false;
  size_t input_bytes_ = 0;
  size_t charged_bytes_ = 0;
  std::optional<int> hangup_error_;  // Set if the client left while the login was queued.
  std::unique_ptr<crypto::BrokerHandshake> handshake_;
  ByteBuffer received_;  // Not yet given to the handshake or the transport.
  wire::Connect connect_;
  messages::PrincipalPtr principal_;
  std::optional<HashPool::JobId> hash_job_;
  UniqueFd detached_socket_;
  ByteBuffer unsent_;
};

}  // namespace pssp::control
