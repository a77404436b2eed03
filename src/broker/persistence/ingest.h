#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "broker/persistence/delivery/retention.h"
#include "broker/persistence/sessions.h"

namespace pssp::persistence {

// The group commit. Whatever has gathered, from clients and from the broker itself, is numbered and written
// as one commit as soon as the log takes one. Nothing is delayed to fill a commit: the next gathers during
// the write. Publishes are answered, and their messages offered, only when it is durable.
class Ingest {
 public:
  using OnStored = std::function<void(std::span<const store::Posting>)>;

  struct Parts {
    store::Store& store;
    delivery::Retention& retention;
    delivery::DeadLetters& letters;
    Sessions& sessions;
    Presence& presence;
    retained::Values& values;
    retained::Relay& relay;
    Wills& wills;
    delivery::Outbox& outbox;
    messages::StorageStats& stats;
  };

  // `now` is the time of the turn, whichever that is.
  Ingest(const Parts& parts, const delivery::Settings& settings, const Now& now, OnStored on_stored);

  // How much more the next commit takes, as bytes_of() counts it. The last batch may go beyond that.
  size_t room_bytes() const;
  static size_t bytes_of(const messages::PublishBatch& batch);
  void gather(messages::PublishBatch batch);
  // Begins a commit, if there is anything to store and the log is ready for it.
  void commit();

  // Whether publishes, or messages of the broker's own that could be stored, are waiting or in flight.
  bool is_busy() const { return !gathered_.empty() || !in_flight_.empty() || has_own_messages(); }
  // When the broker's own messages are tried again, if they found no room.
  Instant next_deadline() const {
    return (presence_.is_ready() || wills_.is_ready()) && own_messages_due_ > now_.steady ? own_messages_due_
                                                                                          : kNever;
  }
  // Brings stats.full up to date when nobody is publishing.
  void check_whether_still_full();

 private:
  enum class Fate : uint8_t { stored, duplicate, discarded, out_of_order, refused };

  struct Outcome {
    Session* session;
    uint64_t publish_id;
    uint64_t sequence;
    uint32_t content_bytes;
    Fate fate;
    messages::Verdict verdict;  // Why it is refused, if it is.
    uint16_t packet_id;         // Of a QoS 2 publish, and otherwise 0.
  };

  // What happens when a commit has ended, in the order of publishing.
  struct NewValue {
    store::Offset offset;  // Of one of the commit's messages.
  };
  struct Live {
    Session* session;
    retained::ValuePtr message;
  };
  struct Release {
    Session* session;
    messages::MqttCompleted answer;
  };
  using Sequel = std::variant<NewValue, Live, Release>;

  struct Commit {
    std::vector<Outcome> outcomes;  // In the order of publishing.
    std::vector<Sequel> sequels;
    uint64_t value_growth = 0;  // What its messages add to the retained values, at most.
    size_t bytes = 0;
    bool has_own_messages = false;
    Instant began;
  };

  // The bytes that a commit may still store.
  struct Room {
    int64_t ordinary = 0;
    int64_t for_draining = 0;  // For dead letters and for workers, who must publish to acknowledge.
    messages::Verdict refusal = messages::Verdict::disk_full;

    bool take(size_t bytes, bool is_draining);
    bool is_disk_full() const { return refusal == messages::Verdict::disk_full && ordinary == 0; }
  };

  bool has_own_messages() const {
    return (presence_.is_ready() || letters_.is_ready() || wills_.is_ready()) &&
           own_messages_due_ <= now_.steady && !is_storing_own_;
  }
  size_t own_bytes() const { return presence_.bytes() + letters_.bytes() + wills_.bytes(); }
  // Null if the commit has to wait.
  std::optional<Room> find_room(size_t bytes);
  void number(const messages::PublishBatch& batch, store::Append& append, Room& room, Commit& commit);
  Fate screen(Session& session, const messages::QueuedPublish& publish);
  void take_unlogged(Session& session, const messages::QueuedPublish& publish, std::string_view content,
                     const Room& room, Commit& commit);
  // Adds the message, and gives it its sequence, unless a limit forbids that.
  messages::Verdict add(store::Record& message, const auth::PackedPrincipal& publisher, store::Append& append,
                        Commit& commit);
  messages::Verdict check_new_topic(std::string_view name, const auth::PackedPrincipal& creator);
  uint64_t unstored_value_growth() const;
  bool add_own_messages(store::Append& append, Room& room, Commit& commit);
  bool add_will(const Wills::Due& due, store::Append& append, Commit& commit);
  void put_off_own_messages();
  void add_marks(store::Append& append, const Commit& commit);
  void finish(std::optional<std::span<const store::Posting>> postings);
  void fail_commits_in_flight();
  void answer(const Commit& commit);
  void answer_now(Session& session, const auto& event) {
    outbox_.answer(session.recipient, event);
    sessions_.note_answer(session);
  }
  void follow_up(const Commit& commit);
  void relay(const Live& live);
  uint32_t limit_behind(messages::Verdict verdict) const;

  store::Store& store_;
  delivery::Retention& retention_;
  delivery::DeadLetters& letters_;
  Sessions& sessions_;
  Presence& presence_;
  retained::Values& values_;
  retained::Relay& relay_;
  Wills& wills_;
  delivery::Outbox& outbox_;
  messages::StorageStats& stats_;
  const delivery::Settings& settings_;
  const Now& now_;
  OnStored on_stored_;

  std::vector<messages::PublishBatch> gathered_;
  size_t gathered_bytes_ = 0;
  std::deque<Commit> in_flight_;
  uint64_t commits_begun_ = 0;
  size_t refused_bytes_ = 0;  // The size of the last commit that did not fit.
  bool is_storing_own_ = false;
  Instant own_messages_due_;
  Instant next_topic_warning_;
  log::RateLimited will_warnings_;
};

}  // namespace pssp::persistence
