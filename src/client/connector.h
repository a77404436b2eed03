#pragma once

#include "client/login.h"
#include "client/publisher.h"
#include "client/requests.h"
#include "client/subscriptions.h"

namespace pssp::client {

// The network thread: logs in, moves frames between the link and the client's other parts, keeps the session
// alive, and reconnects. It runs no code of the user's, so keepalive never stalls.
class Connector {
 public:
  struct Parts {
    Monitor& monitor;
    Callbacks& callbacks;
    Publisher& publisher;
    Subscriptions& subscriptions;
    Requests& requests;
  };

  // `fail` ends the client. It is called with the lock, on an error that no retry can mend.
  Connector(Profile profile, const ClientOptions& options, Parts parts,
            std::function<void(const Error&)> fail);

  const std::string& client_id() const { return login_.client_id(); }
  // The thread's body. It returns once the client has ended.
  void run();

  // With the lock.
  bool is_connected() const { return is_connected_; }
  bool has_ever_connected() const { return has_ever_connected_; }
  const Features& features() const { return features_; }

 private:
  DataSession log_in();
  void serve(Link& link, std::chrono::seconds keep_alive);

  // With the lock.
  void on_connected(const SessionTerms& terms);
  std::optional<Instant> on_disconnected(const Error& error);
  void on_frame(const Frame& frame);
  void on_error_frame(const Frame& frame);

  const ClientOptions& options_;
  DataLogin login_;
  const Parts parts_;
  const std::function<void(const Error&)> fail_;
  const Instant created_at_ = Clock::now();
  Features features_;  // Of the latest session.
  bool is_connected_ = false;
  bool has_ever_connected_ = false;
  unsigned failed_attempts_ = 0;
};

}  // namespace pssp::client
