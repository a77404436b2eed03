#pragma once

#include <span>
#include <vector>

#include "broker/persistence/delivery/retention.h"
#include "broker/persistence/sessions.h"

namespace pssp::persistence {

// The group commit. Whatever has queued, from clients and from the broker itself, is numbered and stored in
// one transaction, and only then acknowledged and offered to the cursors.
class Ingest {
 public:
  Ingest(store::Store& store, delivery::Exchange& exchange, delivery::Retention& retention,
         Sessions& sessions, Presence& presence, delivery::Outbox& outbox, messages::StorageStats& stats)
      : store_(store),
        exchange_(exchange),
        retention_(retention),
        sessions_(sessions),
        presence_(presence),
        outbox_(outbox),
        stats_(stats) {}

  // Hears of the messages of each commit, after the cursors.
  std::function<void(std::span<const store::Posting>, Now)> on_stored;

  void commit(std::span<const messages::PublishBatch> batches, Now now);

  // When commit() has something to store even without publishes.
  Instant next_deadline() const { return has_own_messages() ? own_messages_due_ : kNever; }
  // Brings stats.full up to date when nobody is publishing.
  void check_whether_still_full(Now now);

 private:
  enum class Fate : uint8_t { stored, duplicate, discarded, out_of_order, refused };

  struct Outcome {
    Session* session;
    uint64_t publish_id;
    uint64_t sequence;
    uint32_t content_bytes;
    Fate fate;
    messages::Verdict verdict;  // Why it is refused, if it is.
  };

  // The bytes that this commit may still store.
  struct Room {
    int64_t ordinary = 0;
    int64_t for_draining = 0;  // For dead letters and for workers, who must publish to acknowledge.

    bool take(size_t bytes, bool is_draining);
  };

  bool has_own_messages() const { return !presence_.empty() || !exchange_.cursors().with_dead().empty(); }
  void evict_for(size_t bytes, Now now);
  Room find_room(size_t bytes);
  void number(const messages::PublishBatch& batch, store::Log::Append& append, Room& room);
  Fate screen(Session& session, const messages::QueuedPublish& publish);
  void add_marks(store::Log::Append& append);
  void fail_stored();
  void answer(Now now);
  void refuse_as_full(Outcome& outcome);

  store::Store& store_;
  delivery::Exchange& exchange_;
  delivery::Retention& retention_;
  Sessions& sessions_;
  Presence& presence_;
  delivery::Outbox& outbox_;
  messages::StorageStats& stats_;
  std::vector<Outcome> outcomes_;  // Of this commit, in order.
  size_t refused_bytes_ = 0;       // The size of the last commit that did not fit.
  Instant own_messages_due_;
};

}  // namespace pssp::persistence
