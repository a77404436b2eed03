#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "broker/control/context.h"
#include "common/base/address.h"
#include "common/crypto/transport.h"
#include "common/wire/frame.h"

namespace pssp::control {

// A connection as it comes from the listener.
struct Arrival {
  uint64_t id;
  UniqueFd socket;
  std::string address;
  std::vector<uint64_t>& closed;  // Where it adds its ID once it can be destroyed.
};

// A connection on the control thread, and the two ways in which it ends.
class Peer : public io::SocketHandler {
 public:
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;
  virtual ~Peer() = default;

  // It takes no more input, though its socket may still be open.
  bool has_ended() const { return ended_; }
  bool is_closed() const { return is_closed_; }
  // At once, whatever is unsent.
  void close();

 protected:
  Peer(Context& context, Arrival arrival);

  // These come only before it has ended.
  virtual void on_input(std::string_view bytes) = 0;
  virtual void on_hangup(int error) = 0;
  // Once, from close() or finish(): the place to withdraw work.
  virtual void on_ending() {}

  // Sends what is queued, then discards input until the other side closes or `patience` is up, since closing
  // with unread input would reset the connection and could destroy the last words.
  void finish(Duration patience);

  Context& context_;
  const uint64_t id_;
  const std::string address_;
  io::SocketPtr socket_;
  Timer deadline_;

 private:
  void on_received(std::string_view bytes) final;
  void on_input_ended(int error) final;
  void on_sent(size_t bytes) final;
  void mark_ended();
  void close_if_finished();

  std::vector<uint64_t>& closed_;
  bool ended_ = false;
  bool input_ended_ = false;
  bool is_closed_ = false;
};

// A peer that speaks frames, once its handshake is over.
class FramedPeer : public Peer {
 public:
  // Ends it with a fatal ERROR, or without a word during the handshake. `detail` is for the log alone.
  void fail(const wire::Error& error, std::string_view detail = {});

 protected:
  FramedPeer(Context& context, Arrival arrival, std::string_view stage)
      : Peer(context, std::move(arrival)), stage_(stage) {}

  // Fields for the log.
  virtual json::Object identity() const = 0;

  void fail(std::string_view code, std::string message) { fail(wire::make_error(code, std::move(message))); }
  // Ends it without a frame.
  void drop(std::string_view reason, std::string_view detail);
  void drop_as_lost(int error);
  // Ends it without a frame, after all that it was sent.
  void say_goodbye(std::string_view reason, std::string_view detail = {});

  void send_unsealed(std::string_view bytes);
  void send(std::string_view frames);
  // Adds to opened_. False if that ended the connection.
  bool open(std::string_view from_socket);

  // Of the first frame in opened_; null until that much has arrived.
  std::optional<wire::FrameHeader> next_header() const;
  std::optional<std::string_view> next_body(const wire::FrameHeader& header) const;

  std::optional<crypto::Transport> transport_;  // Absent during an aes-only handshake.
  ByteBuffer opened_;

 private:
  std::string_view stage_;
};

// Owns peers, oldest first. One that has closed lives until sweep(), so it may close from any of its methods.
template <typename T>
class PeerSet {
 public:
  template <typename... Extra>
  T& add(Context& context, UniqueFd socket, const SocketAddress& from, Extra&&... extra) {
    Arrival arrival{++last_id_, std::move(socket), from.numeric().to_string(), closed_};
    auto peer = std::make_shared<T>(context, std::move(arrival), std::forward<Extra>(extra)...);
    return *peers_.emplace(last_id_, std::move(peer)).first->second;
  }

  void sweep() {
    for (const uint64_t id : closed_) peers_.erase(id);
    closed_.clear();
  }

  // Those that hold a descriptor.
  size_t size() const { return peers_.size() - closed_.size(); }

  T& oldest() { return *peers_.begin()->second; }

  template <typename Visitor>
  void for_each(Visitor visit) {
    for (const auto& [id, peer] : peers_) {
      if (!peer->has_ended()) visit(*peer);
    }
  }

  // Of those that hold a descriptor. Null if there is none.
  template <typename Predicate>
  T* find_oldest(Predicate wanted) {
    for (const auto& [id, peer] : peers_) {
      if (!peer->is_closed() && wanted(*peer)) return peer.get();
    }
    return nullptr;
  }

 private:
  std::map<uint64_t, std::shared_ptr<T>> peers_;  // Shared only so that callbacks can hold weak references.
  std::vector<uint64_t> closed_;
  uint64_t last_id_ = 0;
};

}  // namespace pssp::control
