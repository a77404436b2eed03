#include "broker/persistence/delivery/dead_letters.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/wire/frame.h"

namespace pssp::delivery {
namespace {

constexpr size_t kMaxLetterBytesPerRound = 512 * kKiB;
constexpr size_t kLetterOverheadBytes = 128;
constexpr auto kRoundRetry = std::chrono::milliseconds(250);

std::string dead_topic_of(const Cursor& cursor) {
  return concat(kDeadPrefix, cursor.key().name);
}

ByteBuffer dead_letter_content(const Cursor& cursor, const store::Record& record, uint16_t attempts) {
  const wire::Content original = wire::parse_content(record.content, record.has_headers).value();
  ByteBuffer headers(original.headers);
  wire::append_header(headers, "pssp-topic", original.topic);
  wire::append_header(headers, "pssp-sequence", concat(record.sequence));
  wire::append_header(headers, "pssp-attempts", concat(attempts));
  ByteBuffer content;
  wire::append_content(content, dead_topic_of(cursor), headers.view(), original.payload);
  return content;
}

}  // namespace

void DeadLetters::step(Now now, Budget& budget) {
  if (stage_ == Stage::idle && !cursors_.with_dead().empty() && now.steady >= next_round_)
    begin_round(now, budget);
  if (stage_ != Stage::making) return;
  while (made_ < letters_.size()) {
    is_reading_ = !make(letters_[made_], budget);
    if (is_reading_) return;
    if (++made_ < letters_.size() && budget.is_spent()) return;
  }
  std::erase_if(letters_, [](const Letter& letter) { return letter.content.empty(); });
  stage_ = letters_.empty() ? Stage::idle : Stage::ready;
}

Instant DeadLetters::next_deadline() const {
  if (stage_ == Stage::making && !is_reading_) return {};
  return stage_ == Stage::idle && !cursors_.with_dead().empty() ? next_round_ : kNever;
}

void DeadLetters::begin_round(Now now, Budget& budget) {
  std::vector<store::CursorId> ids(cursors_.with_dead().begin(), cursors_.with_dead().end());
  letters_.clear();
  made_ = bytes_ = 0;
  is_reading_ = false;
  size_t round_bytes = 0;
  for (const store::CursorId id : ids) {
    Cursor& cursor = *cursors_.find(id);
    cursors_.mark_unsaved(cursor);
    for (const Offset offset : cursor.backlog().dead()) {
      // Every group's oldest is taken, since that may be the one that holds retention up.
      if (round_bytes >= kMaxLetterBytesPerRound && offset != *cursor.backlog().dead().begin()) break;
      const Backlog::Entry& entry = *cursor.backlog().find(offset);
      letters_.push_back({id, offset, entry.failed_attempts});
      round_bytes += entry.posting.bytes + kLetterOverheadBytes;
    }
    cursors_.note_dead(cursor);
  }
  while (!ids.empty()) {
    if (!cursors_.save(ids, CursorSet::Urgency::all, budget)) return try_again_at(now.steady + kRoundRetry);
  }
  stage_ = Stage::saving;
  store_.committer.when_durable([this] { stage_ = Stage::making; });
}

Cursor* DeadLetters::cursor_of(const Letter& letter) {
  Cursor* cursor = cursors_.find(letter.cursor);
  return cursor != nullptr && cursor->backlog().dead().contains(letter.original) ? cursor : nullptr;
}

bool DeadLetters::make(Letter& letter, Budget& budget) {
  Cursor* cursor = cursor_of(letter);
  if (cursor == nullptr) return true;
  const store::RowCache::Lookup found = cursor->feed().row_of(letter.original, {}, budget);
  if (found.row != nullptr) {
    letter.content =
        dead_letter_content(*cursor, (*found.row)->record(letter.original), letter.failed_attempts);
    bytes_ += letter.content.size() + store::Row::kRecordOverheadBytes;
    budget.spend(store::cost::kCursorVisit, letter.content.size());
  } else if (found.is_damaged) {
    ++stats_.lost_to_damage;
    cursor->backlog().write_off(letter.original);
    cursor->report_loss({1, letter.original, true});
    exchange_.touch(*cursor);
  }
  return found.row != nullptr || found.is_damaged;
}

bool DeadLetters::has_original_before(Offset end) const {
  return is_ready() && std::any_of(letters_.begin(), letters_.end(),
                                   [end](const Letter& letter) { return letter.original < end; });
}

void DeadLetters::add_to(store::Append& append) {
  std::erase_if(letters_, [this](const Letter& letter) { return cursor_of(letter) == nullptr; });
  for (auto letter = letters_.begin(); letter != letters_.end();) {
    store::DeadLetterNote note{letter->cursor};
    const TopicId topic = append.own_topic(wire::topic_of(letter->content.view()));
    for (; letter != letters_.end() && letter->cursor == note.cursor; ++letter) {
      append.add(topic, letter->content.view(), true, 0);
      note.originals.push_back({letter->original, letter->failed_attempts});
    }
    append.notes().add(note);
  }
  stage_ = letters_.empty() ? Stage::idle : Stage::being_stored;
}

void DeadLetters::on_stored() {
  if (!is_being_stored()) return;
  stats_.dead_lettered += letters_.size();
  for (const Letter& letter : letters_) {
    Cursor* cursor = cursors_.find(letter.cursor);
    const Backlog::Entry* entry = cursor != nullptr ? cursor->backlog().find(letter.original) : nullptr;
    // The same test as the note's, so that memory and disk agree.
    if (entry == nullptr || entry->failed_attempts < letter.failed_attempts) continue;
    cursor->backlog().write_off(letter.original);
    exchange_.touch(*cursor);
  }
  try_again_at({});
}

void DeadLetters::try_again_at(Instant time) {
  if (stage_ == Stage::saving || stage_ == Stage::making) return;
  stage_ = Stage::idle;
  letters_.clear();
  next_round_ = time;
}

}  // namespace pssp::delivery
