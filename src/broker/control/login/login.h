#pragma once

#include <memory>

#include "broker/control/hash_pool.h"
#include "broker/control/login/dialogue.h"
#include "broker/control/login/pending_logins.h"
#include "broker/control/peer.h"
#include "broker/control/storage_client.h"
#include "common/crypto/handshake.h"
#include "common/mqtt/websocket/upgrade.h"

namespace pssp::control {

// A data connection, from accept until a core takes it or it is refused. Its ID becomes the session's.
// The steps and limits are the same for every protocol, and a Dialogue has the words.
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
    upgrading,  // To WebSocket.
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
  void append_refusal(ByteBuffer& out, const wire::Error& error) const override;

  void join_queue(std::deque<std::weak_ptr<Login>>& queue);
  void wait_for_client();
  void stop_waiting_for_client();
  // Counts input against the memory budget. Returns false if it is more than this login may have.
  bool charge(size_t bytes);
  void exchange_keys(std::string_view bytes);
  void read_frames(std::string_view bytes);
  void end_handshake();
  void read_upgrade();
  void read_connect();
  // Whether the client has sent more than CONNECT, and may. Its session then begins even if it has left.
  bool has_early_input() const;
  void find_principal(const std::string& client_id, void (Login::*then)(messages::PrincipalPtr));
  void on_first_found(messages::PrincipalPtr principal);
  void on_other_found(messages::PrincipalPtr principal);
  bool has_username(const messages::PrincipalPtr& principal) const;
  void verify();
  void on_verified(auth::Verification verification);
  void on_admission(uint32_t core, StorageClient::Admission admission);
  void hand_over(uint32_t core, messages::Admitted admitted);
  // As fail(), once the principal has been looked up.
  void refuse(const wire::Error& error, std::string_view detail = {});
  void refuse_detached(const wire::Error& error);

  const Services& services_;
  PendingLogins& pending_;
  const size_t listener_;
  const config::Security security_;
  const config::Protocol protocol_;
  const std::unique_ptr<Dialogue> dialogue_;
  const config::Seconds timeout_;
  Duration waited_{};                    // For the client, without the present wait.
  std::optional<Instant> silent_since_;  // The login's key in PendingLogins::silent, while it is there.
  Step step_ = Step::handshake;
  bool is_queued_ = false;
  size_t input_bytes_ = 0;
  size_t charged_bytes_ = 0;
  std::optional<int> hangup_error_;  // Set if the client left while the login was queued.
  std::unique_ptr<crypto::BrokerHandshake> handshake_;
  std::unique_ptr<mqtt::WebSocketUpgrade> upgrade_;
  ByteBuffer received_;  // Not yet given to the handshake or the transport.
  Credentials credentials_;
  messages::PrincipalPtr principal_;
  std::optional<HashPool::JobId> hash_job_;
  UniqueFd detached_socket_;
  ByteBuffer unsent_;
};

}  // namespace pssp::control
