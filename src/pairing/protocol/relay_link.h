#pragma once

#include <deque>
#include <optional>
#include <string>
#include <string_view>

#include "pairing/protocol/session.h"

namespace pssp::pairing {

// A session's conversation with one relay (NIP-01), without the connection. It subscribes, then publishes
// one event at a time, so that a refusal stops whatever was to follow.
class RelayLink {
 public:
  // The session must outlive the link.
  explicit RelayLink(Session& session) : session_(&session) {}

  void publish(const Event& event) { queue_.push_back(event); }
  void discard_unsent() { queue_.resize(unanswered_bytes_ != 0 ? 1 : 0); }
  // The next message for the relay, if it is time for one.
  std::optional<std::string> take_frame();
  // Hands events to the session. Whatever else is not an answer to us is ignored.
  void on_frame(std::string_view text, Now now);
  // Only the first cause is kept.
  void fail(std::string cause);

  bool subscribed() const { return subscribed_; }
  // Whether the relay has accepted every event so far.
  bool drained() const { return queue_.empty(); }
  // The size of the frame that the relay has yet to answer, or 0.
  size_t unanswered_bytes() const { return unanswered_bytes_; }
  // Why the link is of no more use; safe to print.
  const std::optional<std::string>& failure() const { return failure_; }

 private:
  void on_answer(bool accepted, std::string_view reason, Now now);

  Session* session_;
  // The front stays until the relay has accepted it.
  std::deque<Event> queue_;
  size_t unanswered_bytes_ = 0;
  bool requested_ = false;
  bool subscribed_ = false;
  bool front_redated_ = false;
  std::optional<std::string> failure_;
};

}  // namespace pssp::pairing
