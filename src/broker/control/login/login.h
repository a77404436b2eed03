#pragma once

#include <deque>
#include <memory>

#include "broker/control/peer.h"
#include "common/crypto/handshake.h"
#include "common/wire/requests.h"

namespace pssp::control {

class Login;

// Logins that wait for public-key work, which is rationed so that a storm leaves time for everything else.
struct HandshakeQueues {
  std::deque<std::weak_ptr<Login>> to_greet;
  std::deque<std::weak_ptr<Login>> to_continue;
};

// A data connection, from accept until a core takes it or it is refused. Its ID becomes the session's.
class Login final : public FramedPeer, public std::enable_shared_from_this<Login> {
 public:
  Login(Context& context, Arrival arrival, size_t listener, HandshakeQueues& queues);
  ~Login() override;

  void start();
  // Its turn in one of the queues.
  void work_on_handshake();
  // The broker is stopping.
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
  void on_detached(UniqueFd socket, ByteBuffer unsent) override;
  json::Object identity() const override;

  // Counts input against the memory budget. False if it is more than this login may have.
  bool charge(size_t bytes);
  void exchange_keys(std::string_view bytes);
  void read_frames(std::string_view bytes);
  void read_connect();
  void verify(messages::PrincipalPtr principal);
  void on_verified(auth::Verification verification);
  void on_admission(uint32_t core, StorageClient::Admission admission);
  void hand_over(uint32_t core, messages::Admitted admitted);
  void refuse_detached(const wire::Error& error);

  HandshakeQueues& queues_;
  const size_t listener_;
  const config::Security security_;
  Step step_ = Step::handshake;
  bool is_queued_ = false;
  size_t input_bytes_ = 0;
  size_t charged_bytes_ = 0;
  std::optional<int> hangup_error_;  // It left while it was queued.
  std::unique_ptr<crypto::BrokerHandshake> handshake_;
  ByteBuffer received_;  // Not yet given to the handshake or the transport.
  wire::Connect connect_;
  messages::PrincipalPtr principal_;
  std::optional<HashPool::JobId> hash_job_;
  UniqueFd detached_socket_;
  ByteBuffer unsent_;
};

}  // namespace pssp::control
