#pragma once

#include <deque>
#include <vector>

#include "client/login.h"
#include "common/base/byte_buffer.h"
#include "common/base/clock.h"
#include "pssp/client.h"

// What has been published and not confirmed. Logic only: no socket, clock or lock.
namespace pssp::client {

// Throws invalid_topic.
void check_topic(std::string_view topic);

// A message that has passed the checks that need no broker.
struct Publication {
  // Throws pssp::Error.
  Publication(std::string_view topic, std::string_view payload, const PublishOptions& options);
  // One that was checked before it went into the spool.
  explicit Publication(const wire::Content& content)
      : topic(content.topic), payload(content.payload), headers(content.headers) {}

  std::string_view topic;
  std::string_view payload;
  ByteBuffer headers;
  int qos = 1;
  uint64_t publish_id = 0;  // 0 to be numbered when it is first sent.
  uint32_t expiry_seconds = 0;
  bool retain = false;
  Instant expires_at = kNever;  // Set if the time before the broker has it counts towards the expiry.
};

Error payload_too_large(size_t payload_bytes, size_t limit_bytes);

// Who hears of a message's outcome.
struct PublishObserver {
  PublishCallback on_done;
  bool is_internal = false;  // It is quick, and expects the client's lock.
};

struct PublishOutcome {
  PublishObserver observer;
  PublishResult result;
};

// QoS 1: each message stays, as its frame, until the broker has answered it on some connection.
class ReliableQueue {
 public:
  void add(const Publication& publication, PublishObserver observer);

  size_t size() const { return entries_.size(); }
  size_t bytes() const { return frames_.size(); }
  // Totals. Messages retire in the order in which they were added.
  uint64_t added() const { return retired_ + entries_.size(); }
  uint64_t retired() const { return retired_; }

  // The highest ID that the broker has stored.
  uint64_t mark() const { return mark_; }

  // Starts over on a new connection.
  void connected(const SessionTerms& terms);
  // Appends what the broker's window allows.
  void write(ByteBuffer& out, Instant now);
  Instant next_deadline() const { return paused_until_.value_or(kNever); }

  void on_stored(uint64_t publish_id, uint64_t sequence);
  void on_refused(uint64_t publish_id, const Error& error);
  // The broker is discarding this one and those after it. True unless it said so last time too.
  bool on_deferred(uint64_t publish_id, Instant retry_at);
  // Returns how many had no observer.
  size_t fail_all(const Error& error);

  // Those that have an observer or an error, for the caller to take.
  std::vector<PublishOutcome>& outcomes() { return outcomes_; }

 private:
  struct Entry {
    uint64_t publish_id = 0;
    uint64_t position = 0;  // Of its frame, among all the bytes ever added.
    Instant expires_at = kNever;
    uint32_t frame_bytes = 0;
    uint32_t payload_bytes = 0;
    bool in_flight = false;
    bool settled = false;
    PublishObserver observer;
  };

  // size() if there is none.
  size_t index_of(uint64_t publish_id) const;
  bool window_admits(const Entry& entry) const;
  // Why it must not be sent. Otherwise its frame gets the expiry that is left.
  std::optional<Error> check_before_sending(const Entry& entry, char* frame, Instant now) const;
  void leave_window(Entry& entry);
  void rewind(size_t index);
  void settle(Entry& entry, PublishResult result);
  void retire_settled();

  std::deque<Entry> entries_;
  ByteBuffer frames_;
  uint64_t retired_ = 0;
  uint64_t retired_bytes_ = 0;
  size_t next_to_send_ = 0;
  size_t numbered_ = 0;  // The first so many entries have an ID.
  uint64_t last_publish_id_ = 0;
  uint64_t mark_ = 0;

  SessionTerms terms_;
  size_t window_messages_ = 0;
  size_t window_bytes_ = 0;
  std::optional<Instant> paused_until_;
  uint64_t deferred_id_ = 0;  // Until it is settled, nothing is sent behind it: that would be discarded.

  std::vector<PublishOutcome> outcomes_;
};

// QoS 0: written once. A PING behind the messages finds out whether the broker has read them.
class LiveQueue {
 public:
  void add(const Publication& publication);

  size_t bytes() const { return frames_.size(); }
  uint64_t retired() const { return retired_; }
  uint64_t unwritten() const { return added_ - written_; }
  uint64_t unconfirmed() const { return added_ - retired_; }
  // Returns the value that retired() reaches once all that has been added is read, or lost.
  uint64_t request_confirmation() { return wanted_ = added_; }

  // For a broker that would end the connection over them. Returns how many there were.
  size_t drop_retained();
  void write(ByteBuffer& out);
  void on_pong(std::string_view body);
  void disconnected() { retired_ = asked_ = written_; }

 private:
  ByteBuffer frames_;
  // Counts of messages.
  uint64_t added_ = 0;
  uint64_t written_ = 0;
  uint64_t wanted_ = 0;
  uint64_t asked_ = 0;
  uint64_t retired_ = 0;
};

}  // namespace pssp::client
