#include "broker/persistence/ingest.h"

#include <algorithm>

#include "common/base/log.h"

namespace pssp::persistence {
namespace {

using messages::Verdict;

constexpr size_t kRecordOverhead = store::Row::kRecordOverheadBytes;
// A commit takes whatever has gathered, up to here and one batch. More would not lower its cost for each
// message, and would only make everybody's answers wait.
constexpr size_t kMaxCommitBytes = 2 * kMiB;
// The index of a commit's messages takes less of the database than this part of their size.
constexpr size_t kIndexShare = 4;
// While retention is blocked, workers and dead letters may pass max_bytes by this part of it.
constexpr int64_t kDrainingShare = 10;
constexpr auto kOwnMessagesRetry = std::chrono::milliseconds(250);
constexpr auto kTopicWarningInterval = std::chrono::seconds(10);

store::Record message_of(const Session& session, const messages::QueuedPublish& publish,
                         std::string_view content, uint64_t unix_us) {
  return {.stored_unix_us = unix_us,
          .expiry_seconds = publish.expiry_seconds,
          .has_headers = publish.has_headers,
          .content = content,
          .traits = {.retain = publish.retain,
                     .is_qos2 = publish.kind == messages::PublishKind::stored_once,
                     .origin = session.mqtt ? session.mqtt->terms.origin : 0}};
}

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

Ingest::Ingest(const Parts& parts, const delivery::Settings& settings, const Now& now, OnStored on_stored)
    : store_(parts.store),
      retention_(parts.retention),
      letters_(parts.letters),
      sessions_(parts.sessions),
      presence_(parts.presence),
      values_(parts.values),
      relay_(parts.relay),
      wills_(parts.wills),
      outbox_(parts.outbox),
      stats_(parts.stats),
      settings_(settings),
      now_(now),
      on_stored_(std::move(on_stored)) {}

size_t Ingest::room_bytes() const {
  return kMaxCommitBytes - std::min(kMaxCommitBytes, gathered_bytes_);
}

size_t Ingest::bytes_of(const messages::PublishBatch& batch) {
  return batch.contents.size() + batch.publishes.size() * kRecordOverhead;
}

void Ingest::gather(messages::PublishBatch batch) {
  gathered_bytes_ += bytes_of(batch);
  gathered_.push_back(std::move(batch));
}

void Ingest::commit() {
  const bool has_own = has_own_messages();
  if (gathered_.empty() && !has_own) return;
  Commit commit{.bytes = gathered_bytes_ + (has_own ? own_bytes() : 0), .began = now_.steady};
  std::optional<Room> room = find_room(commit.bytes);
  if (!room) return;

  store::Append append = store_.writer.begin_append(now_.unix_us, commit.bytes);
  for (const messages::PublishBatch& batch : gathered_) number(batch, append, *room, commit);
  gathered_.clear();
  gathered_bytes_ = 0;
  commit.has_own_messages = has_own && add_own_messages(append, *room, commit);

  if (!append.empty()) {
    add_marks(append, commit);
    is_storing_own_ = is_storing_own_ || commit.has_own_messages;
    in_flight_.push_back(std::move(commit));
    store_.writer.write(std::move(append), [this](auto postings) { finish(postings); });
  } else if (in_flight_.empty()) {
    answer(commit);
    follow_up(commit);
  } else {
    // Nothing is to be written, but the answers must not overtake those of the commit in flight.
    std::vector<Outcome>& earlier = in_flight_.back().outcomes;
    earlier.insert(earlier.end(), commit.outcomes.begin(), commit.outcomes.end());
    std::ranges::move(commit.sequels, std::back_inserter(in_flight_.back().sequels));
  }
}

std::optional<Ingest::Room> Ingest::find_room(size_t bytes) {
  using Readiness = store::LogWriter::Readiness;
  size_t unstored_bytes = bytes;
  for (const Commit& commit : in_flight_) unstored_bytes += commit.bytes;
  const delivery::Retention::Room in_log = retention_.ask_for(unstored_bytes);
  if (in_log == delivery::Retention::Room::soon) return std::nullopt;

  const Readiness readiness = store_.writer.prepare(bytes);
  if (readiness == Readiness::busy) return std::nullopt;
  const size_t database_bytes = bytes / kIndexShare + values_.unsaved_growth();
  if (readiness == Readiness::full || !store_.database.make_room(database_bytes)) return Room{};
  if (in_log == delivery::Retention::Room::enough) return Room{INT64_MAX, INT64_MAX};
  const auto max_bytes = static_cast<int64_t>(settings_->retention.max_bytes);
  const int64_t left = max_bytes - static_cast<int64_t>(store_.log.bytes() + unstored_bytes - bytes);
  return Room{left, left + max_bytes / kDrainingShare, Verdict::log_full};
}

void Ingest::check_whether_still_full() {
  if (!stats_.full || is_busy()) return;
  const std::optional<Room> room = find_room(refused_bytes_);
  if (!room || std::cmp_less(room->ordinary, refused_bytes_)) return;
  retention_.ask_for(0);
  stats_.full = false;
  log::info("storage has room again");
}

void Ingest::number(const messages::PublishBatch& batch, store::Append& append, Room& room, Commit& commit) {
  ByteReader contents(batch.contents.view());
  TopicPrefetcher prefetcher(store_.log.topics(), batch);
  Session* session = nullptr;
  for (const messages::QueuedPublish& publish : batch.publishes) {
    prefetcher.advance();
    const std::string_view content = contents.take(publish.content_bytes);
    if (session == nullptr || session->recipient.session != publish.session)
      session = sessions_.find(publish.session);
    PSSP_CHECK(session != nullptr);
    if (publish.kind == messages::PublishKind::live || publish.kind == messages::PublishKind::release) {
      // Answering it may release the session.
      take_unlogged(*std::exchange(session, nullptr), publish, content, room, commit);
      continue;
    }
    const uint16_t packet_id = publish.kind == messages::PublishKind::stored_once ? publish.packet_id : 0;
    Outcome& outcome = commit.outcomes.emplace_back(session, publish.publish_id, 0, publish.content_bytes,
                                                    screen(*session, publish), publish.verdict, packet_id);
    ++session->publishes_in_commits;
    if (outcome.fate != Fate::stored) continue;

    const bool is_draining = room.refusal == Verdict::log_full && session->principal->has_shared_grant();
    if (!room.take(content.size() + kRecordOverhead, is_draining)) {
      outcome.fate = Fate::refused;
      outcome.verdict = room.refusal;
      session->resend_from = publish.publish_id;
      refused_bytes_ = commit.bytes;
      continue;
    }
    store::Record message = message_of(*session, publish, content, append.unix_us());
    outcome.verdict = add(message, *session->principal, append, commit);
    if (outcome.verdict != Verdict::permitted) {
      outcome.fate = Fate::refused;
      if (session->producer) session->mark.note_refused(publish.publish_id);
      continue;
    }
    outcome.sequence = message.sequence;
    if (session->producer) session->mark.note_stored(publish.publish_id);
    if (packet_id != 0) session->mqtt->note_received(packet_id, message.offset, append);
  }
}

// What can be decided without the log. `stored` means that nothing speaks against it so far.
Ingest::Fate Ingest::screen(Session& session, const messages::QueuedPublish& publish) {
  if (session.is_cut) return Fate::discarded;
  if (session.resend_from) {
    if (publish.publish_id != session.resend_from) return Fate::discarded;
    session.resend_from.reset();
  } else if (publish.publish_id <= session.last_publish_id) {
    sessions_.cut(session, now_);
    return Fate::out_of_order;
  }
  session.last_publish_id = publish.publish_id;
  if (publish.kind == messages::PublishKind::stored_once && session.mqtt->has_received(publish.packet_id))
    return Fate::duplicate;
  if (publish.verdict == Verdict::permitted)
    return session.mark.has_stored(publish.publish_id) ? Fate::duplicate : Fate::stored;
  if (session.producer) session.mark.note_refused(publish.publish_id);
  return Fate::refused;
}

// A publish that is not logged takes effect after those of its session that wait for a commit.
void Ingest::take_unlogged(Session& session, const messages::QueuedPublish& publish, std::string_view content,
                           const Room& room, Commit& commit) {
  if (session.is_cut) return answer_now(session, messages::PublishDiscarded{publish.content_bytes});
  if (publish.kind == messages::PublishKind::release) {
    ++session.publishes_in_commits;
    commit.sequels.emplace_back(
        Release{&session, {publish.packet_id, session.mqtt->release_received(publish.packet_id)}});
    return;
  }
  const store::Record message = message_of(session, publish, content, now_.unix_us);
  if (publish.retain && room.is_disk_full() && values_.growth_by(message) > 0)
    return answer_now(session, messages::PublishRefused{0, publish.content_bytes, 0, Verdict::disk_full});
  Live live{&session, std::make_shared<const retained::Value>(message)};
  if (session.publishes_in_commits == 0) return relay(live);
  ++session.publishes_in_commits;
  commit.sequels.emplace_back(std::move(live));
}

Verdict Ingest::add(store::Record& message, const auth::PackedPrincipal& publisher, store::Append& append,
                    Commit& commit) {
  store::Traits& traits = message.traits;
  const uint64_t growth = traits.retain ? values_.growth_by(message) : 0;
  if (growth > 0 && !values_.has_room_for(growth + commit.value_growth + unstored_value_growth()))
    return Verdict::retained_full;
  const std::string_view name = wire::topic_of(message.content);
  std::optional<store::TopicId> topic = store_.log.topics().find(name);
  if (!topic) {
    if (const Verdict verdict = check_new_topic(name, publisher); verdict != Verdict::permitted)
      return verdict;
    topic = append.add_topic(name, publisher.id);
  }
  const config::RetentionRule* rule =
      settings_->retention.rules.empty() ? nullptr : store_.lifetimes.rule_of(*topic);
  traits.is_last_value = traits.retain || (rule != nullptr && rule->keep_last);
  if (traits.is_last_value) commit.sequels.emplace_back(NewValue{append.end_offset()});
  commit.value_growth += growth;
  message.offset = append.end_offset();
  message.sequence = append.add(*topic, message.content, message.has_headers, message.expiry_seconds, traits);
  return Verdict::permitted;
}

uint64_t Ingest::unstored_value_growth() const {
  uint64_t growth = 0;
  for (const Commit& commit : in_flight_) growth += commit.value_growth;
  return growth;
}

Verdict Ingest::check_new_topic(std::string_view name, const auth::PackedPrincipal& creator) {
  const store::TopicTable& topics = store_.log.topics();
  const config::Limits& limits = settings_->limits;
  const bool is_broker_at_limit = topics.count() >= limits.max_topics;
  const bool is_device_at_limit =
      creator.kind == auth::Kind::device && topics.created_by(creator.id) >= limits.max_topics_per_device;
  if (!is_broker_at_limit && !is_device_at_limit) return Verdict::permitted;

  ++stats_.topics_refused;
  if (now_.steady >= next_topic_warning_) {
    next_topic_warning_ = now_.steady + kTopicWarningInterval;
    log::warning("a new topic was refused",
                 {{"clientId", creator.client_id},
                  {"topic", name},
                  {"limit", is_broker_at_limit ? "max_topics" : "max_topics_per_device"},
                  {"refusedInAll", stats_.topics_refused}});
  }
  return is_broker_at_limit ? Verdict::too_many_topics : Verdict::too_many_topics_for_device;
}

bool Ingest::add_own_messages(store::Append& append, Room& room, Commit& commit) {
  // A message in the oldest segment keeps it there until its dead letter is stored, so that letter cannot
  // wait for retention to make room.
  const store::Segment* oldest = store_.log.oldest_whole_segment();
  const bool unblocks = room.refusal == Verdict::log_full && oldest != nullptr &&
                        letters_.has_original_before(oldest->end_offset);
  if (!room.take(own_bytes(), true) && !unblocks) {
    put_off_own_messages();
    return false;
  }
  if (letters_.is_ready()) letters_.add_to(append);
  wills_.add_to_commit([&](const Wills::Due& due) { return add_will(due, append, commit); });
  const store::Offset first_presence = append.end_offset();
  presence_.add_to(append);
  for (store::Offset offset = first_presence; offset < append.end_offset(); ++offset)
    commit.sequels.emplace_back(NewValue{offset});
  return true;
}

bool Ingest::add_will(const Wills::Due& due, store::Append& append, Commit& commit) {
  store::Record message = message_of(due.will, append.unix_us());
  const Verdict verdict = add(message, due.principal, append, commit);
  if (verdict == Verdict::permitted) {
    append.notes().add(store::WillNote{due.will.id});
    return true;
  }
  will_warnings_.write(now_.steady, log::Level::warning, "a will is dropped, since a limit is reached",
                       {{"clientId", due.principal.client_id},
                        {"topic", wire::topic_of(message.content)},
                        {"limit", verdict == Verdict::retained_full     ? "retained_max_bytes"
                                  : verdict == Verdict::too_many_topics ? "max_topics"
                                                                        : "max_topics_per_device"}});
  return false;
}

void Ingest::put_off_own_messages() {
  own_messages_due_ = now_.steady + kOwnMessagesRetry;
  letters_.try_again_at(own_messages_due_);
  presence_.on_failed();
  wills_.on_failed(now_);
}

void Ingest::add_marks(store::Append& append, const Commit& commit) {
  ++commits_begun_;
  for (const Outcome& outcome : commit.outcomes) {
    Session& session = *outcome.session;
    if (outcome.fate != Fate::stored || !session.producer || session.noted_in_commit == commits_begun_)
      continue;
    session.noted_in_commit = commits_begun_;
    append.notes().add(*session.producer, session.mark);
  }
}

}  // namespace pssp::persistence
