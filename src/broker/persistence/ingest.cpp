#include "broker/persistence/ingest.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <ranges>

#include "broker/persistence/delivery/dead_letters.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/wire/topic.h"

namespace pssp::persistence {
namespace {

constexpr size_t kRecordOverhead = store::Log::Append::kRecordOverheadBytes;
constexpr auto kOwnMessagesRetry = std::chrono::milliseconds(250);

// Keeps a few publishes ahead of the one being numbered, so that the waits for their topics overlap.
class TopicPrefetcher {
 public:
  TopicPrefetcher(const store::TopicTable& topics, const messages::PublishBatch& batch)
      : topics_(topics), publishes_(batch.publishes), contents_(batch.contents.view()) {
    for (int ahead = 0; ahead < kDistance; ++ahead) advance();
  }

  void advance() {
    if (publishes_.empty()) return;
    topics_.prefetch(wire::topic_of(contents_.take(publishes_.front().content_bytes)));
    publishes_ = publishes_.subspan(1);
  }

 private:
  static constexpr int kDistance = 8;

  const store::TopicTable& topics_;
  std::span<const messages::QueuedPublish> publishes_;
  ByteReader contents_;
};

}  // namespace

bool Ingest::Room::take(size_t bytes, bool is_draining) {
  if (std::cmp_greater(bytes, is_draining ? for_draining : ordinary)) return false;
  ordinary -= bytes;
  for_draining -= bytes;
  return true;
}

void Ingest::commit(std::span<const messages::PublishBatch> batches, Now now) {
  if (batches.empty() && next_deadline() > now.steady) return;
  size_t bytes = presence_.bytes();
  for (const messages::PublishBatch& batch : batches) {
    bytes += batch.contents.size() + batch.publishes.size() * kRecordOverhead;
  }
  evict_for(bytes, now);
  delivery::DeadLetters letters(exchange_, stats_);
  bytes += letters.bytes();
  Room room = find_room(bytes);

  store::Log::Append append(store_.log, now.unix_us, bytes);
  for (const messages::PublishBatch& batch : batches) number(batch, append, room);
  // A message in the oldest segment keeps it there until its dead letter is stored, so that letter cannot
  // wait for retention to make room.
  const auto& segments = store_.log.segments();
  const bool unblocks = !segments.empty() && letters.has_original_before(segments.front().end_offset);
  bool stores_own = has_own_messages() && (room.take(presence_.bytes() + letters.bytes(), true) ||
                                           (unblocks && store_.database.make_room(bytes)));
  if (stores_own) {
    letters.add_to(append);
    presence_.add_to(append);
  }
  if (!append.postings().empty()) {
    try {
      add_marks(append);
      store::Transaction transaction(store_.database);
      append.write(transaction);
      transaction.after_commit([&] { exchange_.offer(append.postings()); });
      if (stores_own) {
        letters.write(transaction);
        presence_.write(transaction);
      }
      transaction.commit();
      if (on_stored) on_stored(append.postings(), now);
      ++stats_.commits;
      stats_.messages_stored += append.postings().size();
      stats_.commit_messages.record(append.postings().size());
    } catch (const store::StorageFull&) {
      fail_stored();
      stores_own = false;
    }
  }
  own_messages_due_ = has_own_messages() && !stores_own ? now.steady + kOwnMessagesRetry : Instant();
  const uint64_t refused_before = stats_.publishes_refused_full;
  answer(now);
  if (stats_.publishes_refused_full == refused_before) return;
  refused_bytes_ = bytes;
  if (!std::exchange(stats_.full, true)) log::warning("storage is full: QoS 1 publishes are refused");
}

void Ingest::check_whether_still_full(Now now) {
  if (!stats_.full) return;
  evict_for(refused_bytes_, now);
  if (std::cmp_less(find_room(refused_bytes_).ordinary, refused_bytes_)) return;
  stats_.full = false;
  log::info("storage has room again");
}

void Ingest::evict_for(size_t bytes, Now now) {
  try {
    retention_.make_room(bytes, now);
  } catch (const store::StorageFull&) {
    return;  // The commit finds out for itself whether it fits.
  }
}

Ingest::Room Ingest::find_room(size_t bytes) {
  if (!store_.database.make_room(bytes)) return {};
  if (!retention_.is_blocked()) return {INT64_MAX, INT64_MAX};
  const auto max_bytes = static_cast<int64_t>(exchange_.config().retention.max_bytes);
  const int64_t left = max_bytes - static_cast<int64_t>(retention_.bytes());
  return {left, left + max_bytes / 10};
}

void Ingest::number(const messages::PublishBatch& batch, store::Log::Append& append, Room& room) {
  const size_t max_topics = exchange_.config().limits.max_topics;
  ByteReader contents(batch.contents.view());
  TopicPrefetcher prefetcher(store_.log.topics(), batch);
  Session* session = nullptr;
  bool is_worker = false;
  for (const messages::QueuedPublish& publish : batch.publishes) {
    prefetcher.advance();
    const std::string_view content = contents.take(publish.content_bytes);
    if (session == nullptr || session->recipient.session != publish.session) {
      session = sessions_.find(publish.session);
      PSSP_CHECK(session != nullptr);
      is_worker = session->principal->has_shared_grant();
    }
    ++session->publishes_received;
    Outcome& outcome = outcomes_.emplace_back(session, publish.publish_id, 0, publish.content_bytes,
                                              screen(*session, publish), publish.verdict);
    if (outcome.fate != Fate::stored) continue;
    if (!room.take(content.size() + kRecordOverhead, is_worker)) {
      refuse_as_full(outcome);
    } else if (const auto topic = append.topic(wire::topic_of(content), max_topics)) {
      outcome.sequence = append.add(*topic, content, publish.has_headers, publish.expiry_seconds);
    } else {
      outcome.fate = Fate::refused;
      outcome.verdict = messages::Verdict::too_many_topics;
      ++stats_.topics_refused;
    }
  }
}

// What can be decided without the log. `stored` means that nothing speaks against it so far.
Ingest::Fate Ingest::screen(Session& session, const messages::QueuedPublish& publish) {
  if (session.is_cut) return Fate::discarded;
  if (session.resend_from != 0) {
    if (publish.publish_id != session.resend_from) return Fate::discarded;
    session.resend_from = 0;
  } else if (publish.publish_id <= session.last_publish_id) {
    session.is_cut = true;
    return Fate::out_of_order;
  }
  session.last_publish_id = publish.publish_id;
  if (publish.verdict != messages::Verdict::permitted) return Fate::refused;
  return publish.publish_id <= session.stored_publish_id ? Fate::duplicate : Fate::stored;
}

// IDs rise on a connection, so a producer's last stored outcome has its mark.
void Ingest::add_marks(store::Log::Append& append) {
  absl::flat_hash_set<const Session*> marked;
  const Session* previous = nullptr;
  for (const Outcome& outcome : std::views::reverse(outcomes_)) {
    const Session* session = outcome.session;
    if (outcome.fate != Fate::stored || std::exchange(previous, session) == session) continue;
    if (session->producer_id.empty() || !marked.insert(session).second) continue;
    append.add(store::Mark{session->principal->id, session->producer_id, outcome.publish_id});
  }
}

// Each session hears of the first publish that was not stored, and of nothing after it.
void Ingest::fail_stored() {
  absl::flat_hash_set<const Session*> told;
  for (Outcome& outcome : outcomes_) {
    if (outcome.fate == Fate::out_of_order) continue;
    if (told.contains(outcome.session)) {
      outcome.fate = Fate::discarded;
    } else if (outcome.fate == Fate::stored) {
      refuse_as_full(outcome);
      told.insert(outcome.session);
    }
  }
}

void Ingest::refuse_as_full(Outcome& outcome) {
  outcome.fate = Fate::refused;
  outcome.verdict = retention_.is_blocked() ? messages::Verdict::log_full : messages::Verdict::disk_full;
  outcome.session->resend_from = outcome.publish_id;
}

void Ingest::answer(Now now) {
  for (const auto& [session, publish_id, sequence, content_bytes, fate, verdict] : outcomes_) {
    const delivery::Recipient to = session->recipient;
    switch (fate) {
      case Fate::duplicate:
        ++stats_.duplicates;
        [[fallthrough]];
      case Fate::stored:
        outbox_.acknowledge(to, {publish_id, sequence}, content_bytes);
        break;
      case Fate::refused:
        if (verdict == messages::Verdict::log_full || verdict == messages::Verdict::disk_full)
          ++stats_.publishes_refused_full;
        outbox_.answer(to, messages::PublishRefused{
                               publish_id, content_bytes,
                               static_cast<uint32_t>(exchange_.config().limits.max_topics), verdict});
        break;
      case Fate::discarded:
        outbox_.answer(to, messages::PublishDiscarded{content_bytes});
        break;
      case Fate::out_of_order:
        sessions_.cut(*session, now);
        outbox_.answer(to, messages::PublishOutOfOrder{content_bytes});
    }
  }
  outcomes_.clear();
}

}  // namespace pssp::persistence
