#include <absl/container/flat_hash_set.h>

#include "broker/persistence/ingest.h"
#include "common/base/log.h"
#include "common/base/overloaded.h"

// The end of a commit: each publish gets its answer, and what waited for the commit takes effect.
namespace pssp::persistence {
namespace {

using messages::Verdict;

bool is_for_lack_of_room(Verdict verdict) {
  return verdict == Verdict::disk_full || verdict == Verdict::log_full;
}

}  // namespace

void Ingest::finish(std::optional<std::span<const store::Posting>> postings) {
  if (!postings) fail_commits_in_flight();
  const Commit commit = std::move(in_flight_.front());
  in_flight_.pop_front();
  if (commit.has_own_messages) is_storing_own_ = false;
  answer(commit);
  follow_up(commit);
  if (!postings) {
    if (commit.has_own_messages) put_off_own_messages();
    return;
  }
  retention_.ask_for(0);  // The log's own size now counts these bytes.
  on_stored_(*postings);
  if (commit.has_own_messages) {
    letters_.on_stored();
    presence_.on_stored();
    wills_.on_stored();
  }
  ++stats_.commits;
  stats_.messages_stored += postings->size();
  stats_.commit_messages.record(postings->size());
  stats_.commit_microseconds.record(
      std::chrono::duration_cast<std::chrono::microseconds>(now_.steady - commit.began).count());
}

// Each session hears of its first publish that was not stored, and of nothing after it. The writer reports
// each of the commits, and the calls after the first find nothing left to change.
void Ingest::fail_commits_in_flight() {
  absl::flat_hash_set<const Session*> told;
  for (Commit& commit : in_flight_) {
    std::erase_if(commit.sequels,
                  [](const Sequel& sequel) { return std::holds_alternative<NewValue>(sequel); });
    for (Outcome& outcome : commit.outcomes) {
      Session& session = *outcome.session;
      const bool was_stored = outcome.fate == Fate::stored;
      if (was_stored && session.producer)
        session.mark.take_back(outcome.publish_id, store_.marks.find(*session.producer));
      if (was_stored && outcome.packet_id != 0) session.mqtt->take_back_received(outcome.packet_id);
      if (told.contains(&session) && outcome.fate != Fate::out_of_order) {
        outcome.fate = Fate::discarded;
      } else if (was_stored) {
        outcome.fate = Fate::refused;
        outcome.verdict = Verdict::disk_full;
        session.resend_from = outcome.publish_id;
        refused_bytes_ = commit.bytes;
        told.insert(&session);
      }
    }
  }
}

void Ingest::answer(const Commit& commit) {
  for (const auto& [session, publish_id, sequence, content_bytes, fate, verdict, packet_id] :
       commit.outcomes) {
    --session->publishes_in_commits;
    const delivery::Recipient to = session->recipient;
    switch (fate) {
      case Fate::duplicate:
        ++stats_.duplicates;
        [[fallthrough]];
      case Fate::stored:
        outbox_.acknowledge(to, {publish_id, sequence}, content_bytes);
        break;
      case Fate::refused:
        outbox_.answer(to,
                       messages::PublishRefused{publish_id, content_bytes, limit_behind(verdict), verdict});
        if (!is_for_lack_of_room(verdict)) break;
        ++stats_.publishes_refused_full;
        if (!stats_.full) log::warning("storage is full: QoS 1 publishes are refused");
        stats_.full = true;
        break;
      case Fate::discarded:
        outbox_.answer(to, messages::PublishDiscarded{content_bytes});
        break;
      case Fate::out_of_order:
        outbox_.answer(to, messages::PublishOutOfOrder{content_bytes});
    }
    sessions_.note_answer(*session);
  }
}

void Ingest::follow_up(const Commit& commit) {
  store::RowPtr row;
  const Overloaded run{
      [&](const NewValue& value) {
        if (row == nullptr || !row->holds(value.offset)) row = store_.rows.read_now(value.offset);
        if (row != nullptr) values_.set_from_log(row->record(value.offset), now_);
      },
      [this](const Live& live) {
        --live.session->publishes_in_commits;
        relay(live);
      },
      [this](const Release& release) {
        Session& session = *release.session;
        --session.publishes_in_commits;
        session.mqtt->complete(release.answer, [this, &session] { sessions_.note_answer(session); });
      },
  };
  for (const Sequel& sequel : commit.sequels) std::visit(run, sequel);
}

// The publish stays in its session's window until it has been sent on, which bounds what waits in the relay.
void Ingest::relay(const Live& live) {
  Session& session = *live.session;
  const auto content_bytes = static_cast<uint32_t>(live.message->record().content.size());
  const bool is_taken = relay_.publish(live.message, now_, [this, &session, content_bytes] {
    answer_now(session, messages::PublishDiscarded{content_bytes});
  });
  if (!is_taken) answer_now(session, messages::PublishRefused{0, content_bytes, 0, Verdict::retained_full});
}

uint32_t Ingest::limit_behind(Verdict verdict) const {
  if (verdict == Verdict::too_many_topics) return settings_->limits.max_topics;
  return verdict == Verdict::too_many_topics_for_device ? settings_->limits.max_topics_per_device : 0;
}

}  // namespace pssp::persistence
