#pragma once

#include <condition_variable>
#include <deque>
#include <variant>
#include <vector>

#include "client/login.h"
#include "common/base/clock.h"
#include "common/wire/frame.h"
#include "pssp/subscription.h"

namespace pssp::client {

enum class Answer { ack, nack, release, keep_working };

// What goes with Answer::nack.
struct Refusal {
  std::chrono::milliseconds delay{};
  std::string_view reason{};
};

// An END. It waits in the inbox, behind the messages that came before it.
enum class EndMarker { retained, until };

// The state of one subscription across connections. Logic only; the client's lock guards it.
//
// Every SUBSCRIBE of a client gets a new ID, and a message remembers the ID that brought it. So an answer
// to a message of an earlier connection is recognised, and can never settle another message.
class Receiver {
 public:
  using Item = std::variant<Message, Gap, EndMarker>;

  // Throws pssp::Error for a bad filter or option.
  Receiver(std::string filter, SubscribeOptions options);

  const std::string& filter() const { return filter_; }
  const SubscribeOptions& options() const { return options_; }
  // Null until the first SUBACK.
  const std::optional<SubscriptionInfo>& info() const { return info_; }
  const std::optional<Error>& error() const { return error_; }
  // 0 while the broker does not know it.
  uint32_t id() const { return id_; }
  bool is_active() const { return phase_ == Phase::active; }
  bool has_finished() const { return !is_active() && id_ == 0 && inbox_.empty() && jobs_.empty(); }

  // For the network thread.
  // Before it subscribes. Returns the error that has ended it, if it needs what the broker lacks.
  std::optional<Error> meet(const Features& features);
  void write(ByteBuffer& out, Instant now, uint32_t& last_subscription_id);
  Instant next_deadline() const;
  void on_suback(const json::Object& body);
  void on_message(const wire::Message& received);
  void on_gap(Gap gap);
  void on_end_marker(EndMarker marker);
  void on_unsuback();
  void retry_at(Instant when);
  void disconnected();
  // Whether write() has given out a group's answers, so that on_written() must follow.
  bool awaits_write() const { return awaits_write_; }
  void on_written(Instant now);

  // For the handler threads. Each item taken is finished, with the answer that the handler's end implies.
  bool has_item() const { return !inbox_.empty(); }
  // The next handler may kill the process, and must not take finished work with it. So in a group it waits
  // until the answers so far have been offered to the socket.
  bool holds_handlers_back(Instant now) const;
  size_t running() const { return jobs_.size(); }
  Item take(Instant now);
  void finish(const Item& item, std::optional<Answer> implied, Refusal refusal);
  void answer(const Message& message, Answer answer, Refusal refusal);

  void drain();
  void stop(bool forget);
  // Ends it without a word to the broker, which has no such subscription any more.
  void abandon(std::optional<Error> error);

  std::condition_variable changed;  // For the handler threads.

 private:
  enum class Phase { active, draining, stopping };

  struct Job {
    uint32_t subscription_id = 0;
    uint64_t delivery_id = 0;  // 0 unless it is a QoS 1 message.
    bool answered = false;
  };

  struct AckRange {
    uint64_t first = 0;
    uint32_t count = 0;
  };

  json::Object subscribe_body() const;
  std::vector<Job>::iterator find_job(uint32_t subscription_id, uint64_t delivery_id);
  void append_nack(uint64_t delivery_id, Answer answer, Refusal refusal);
  void append_wait(uint64_t delivery_id);
  void write_answers(ByteBuffer& out, Instant now);
  void write_unsubscribe(ByteBuffer& out);
  void detach();

  std::string filter_;
  SubscribeOptions options_;
  std::optional<SubscriptionInfo> info_;
  std::optional<Error> error_;

  Phase phase_ = Phase::active;
  Phase phase_told_ = Phase::active;  // To the broker.
  enum class Forget { no, pending, over } forget_ = Forget::no;
  uint32_t id_ = 0;
  Instant subscribe_at_;
  bool sends_reasons_ = false;        // The broker takes a text with MSGNACK.
  std::optional<EndPosition> until_;  // The first SUBACK turns it into an offset.

  std::deque<Item> inbox_;
  size_t live_bytes_ = 0;  // Of the QoS 0 messages in the inbox.
  std::vector<Job> jobs_;

  std::vector<AckRange> acks_;
  ByteBuffer other_answers_;
  std::optional<Duration> wait_interval_;  // In a group.
  Instant next_wait_;
  bool awaits_write_ = false;
  Instant answers_may_lag_until_;
};

}  // namespace pssp::client
