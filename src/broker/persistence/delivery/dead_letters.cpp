#include "broker/persistence/delivery/dead_letters.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/wire/frame.h"

namespace pssp::delivery {
namespace {

constexpr size_t kMaxLetterBytesPerRound = 512 * kKiB;
constexpr size_t kMaxLettersPerRound = 256;
constexpr size_t kLetterOverheadBytes = 128;
constexpr size_t kMaxListRowBytes = 2 * kKiB;
constexpr auto kRoundRetry = std::chrono::milliseconds(250);

ByteBuffer dead_letter_content(std::string_view group, const store::Record& record, uint16_t attempts) {
  const wire::Content original = wire::parse_content(record.content, record.has_headers).value();
  ByteBuffer headers(original.headers);
  wire::append_header(headers, "pssp-topic", original.topic);
  wire::append_header(headers, "pssp-sequence", concat(record.sequence));
  wire::append_header(headers, "pssp-attempts", concat(attempts));
  ByteBuffer content;
  wire::append_content(content, concat("$dead/", group), headers.view(), original.payload);
  return content;
}

}  // namespace

void DeadLetters::step(Now now, Budget& budget) {
  now_ = now;
  if (stage_ == Stage::idle && !cursors_.with_dead().empty() && now.steady >= next_round_) begin_round();
  if (stage_ == Stage::making && make_some(budget)) save(budget);
  cursors_.letters().keep_up(now, budget, stats_);
}

Instant DeadLetters::next_deadline() const {
  if (stage_ == Stage::making && !is_reading_) return {};
  return std::min(cursors_.letters().next_deadline(),
                  stage_ == Stage::idle && !cursors_.with_dead().empty() ? next_round_ : kNever);
}

void DeadLetters::begin_round() {
  const std::vector<store::CursorId> ids(cursors_.with_dead().begin(), cursors_.with_dead().end());
  letters_.clear();
  made_ = bytes_ = 0;
  is_reading_ = false;
  size_t round_bytes = 0;
  for (const store::CursorId id : ids) {
    Cursor& cursor = *cursors_.find(id);
    for (const Offset offset : cursor.backlog().dead()) {
      // Every group's oldest is taken, since that may be the one that holds retention up.
      const bool is_full = round_bytes >= kMaxLetterBytesPerRound || letters_.size() >= kMaxLettersPerRound;
      if (is_full && offset != *cursor.backlog().dead().begin()) break;
      const Backlog::Entry& entry = *cursor.backlog().find(offset);
      letters_.push_back({id, offset, entry.failed_attempts});
      round_bytes += entry.posting.bytes + kLetterOverheadBytes;
    }
    cursors_.note_dead(cursor);
  }
  stage_ = Stage::making;
}

// Returns whether all have been made.
bool DeadLetters::make_some(Budget& budget) {
  while (made_ < letters_.size()) {
    is_reading_ = !make(letters_[made_], budget);
    if (is_reading_) return false;
    ++made_;
    if (made_ < letters_.size() && budget.is_spent()) return false;
  }
  return true;
}

void DeadLetters::save(Budget& budget) {
  std::erase_if(letters_, [this](const Letter& letter) {
    return letter.content.empty() || cursor_of(letter) == nullptr;
  });
  stage_ = Stage::idle;
  if (letters_.empty()) return;
  std::vector<store::CursorId> ids;
  for (const Letter& letter : letters_) {
    if (!ids.empty() && ids.back() == letter.cursor) continue;
    ids.push_back(letter.cursor);
    cursors_.mark_unsaved(*cursors_.find(letter.cursor));
  }
  while (!ids.empty()) {
    if (!cursors_.save(ids, CursorSet::Urgency::all, budget)) return try_again_at(now_.steady + kRoundRetry);
  }
  budget.spend(store::cost::kTransaction + 2 * store::cost::kSqlWrite * std::ssize(letters_));
  const bool is_listed = store_.database.make_room(letters_.size() * kMaxListRowBytes) &&
                         store_.committer.commit([this](store::Transaction& transaction) {
                           for (const Letter& letter : letters_) {
                             cursors_.letters().add_pending(transaction, *cursors_.find(letter.cursor),
                                                            letter.facts, now_.unix_ms());
                           }
                         });
  if (!is_listed) return try_again_at(now_.steady + kRoundRetry);
  stage_ = Stage::saving;
  store_.committer.when_durable([this] { stage_ = Stage::ready; });
}

Cursor* DeadLetters::cursor_of(const Letter& letter) {
  Cursor* cursor = cursors_.find(letter.cursor);
  if (cursor == nullptr || !cursor->backlog().dead().contains(letter.original)) return nullptr;
  // What has been erased, or is past its age, must not be stored anew.
  const Posting posting = cursor->backlog().find(letter.original)->posting;
  if (!cursor->feed().is_forbidden(posting)) return cursor;
  write_off(*cursor, posting.offset, store_.lifetimes.lapse_of(posting));
  return nullptr;
}

// The original cannot become a letter, because it has lapsed, or else is damaged.
void DeadLetters::write_off(Cursor& cursor, Offset original, std::optional<Lapse> lapse) {
  cursor.backlog().write_off(original);
  if (lapse) {
    cursor.note_lapse(original, *lapse, stats_);
  } else {
    cursor.note_damage(original, stats_);
  }
  exchange_.touch(cursor);
}

bool DeadLetters::make(Letter& letter, Budget& budget) {
  Cursor* cursor = cursor_of(letter);
  if (cursor == nullptr) return true;
  const store::RowCache::Lookup found = cursor->feed().row_of(letter.original, {}, budget);
  if (found.row != nullptr) {
    const store::Record record = (*found.row)->record(letter.original);
    if (const std::optional<Lapse> erasure = cursor->feed().erasure_of(record)) {
      write_off(*cursor, letter.original, erasure);
      return true;
    }
    letter.facts = {record.posting(), record.sequence, record.stored_unix_ms(), letter.failed_attempts};
    letter.content = dead_letter_content(cursor->key().name, record, letter.failed_attempts);
    bytes_ += letter.content.size() + store::Row::kRecordOverheadBytes;
    budget.spend(store::cost::kCursorVisit, letter.content.size());
  } else if (found.is_damaged) {
    write_off(*cursor, letter.original, std::nullopt);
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
      letter->copy = append.end_offset();
      append.add(topic, letter->content.view(), true, 0, {.origin = letter->original});
      note.originals.push_back({letter->original, letter->failed_attempts});
    }
    append.notes().add(note);
  }
  stage_ = letters_.empty() ? Stage::idle : Stage::being_stored;
}

void DeadLetters::on_stored() {
  if (!is_being_stored()) return;
  stats_.dead_lettered += letters_.size();
  std::vector<KeptLetters::Stored> stored;
  for (const Letter& letter : letters_) {
    stored.push_back({letter.cursor, letter.original, letter.copy});
    Cursor* cursor = cursors_.find(letter.cursor);
    const Backlog::Entry* entry = cursor != nullptr ? cursor->backlog().find(letter.original) : nullptr;
    // The same test as the note's, so that memory and disk agree.
    if (entry == nullptr || entry->failed_attempts < letter.failed_attempts) continue;
    cursor->backlog().write_off(letter.original);
    exchange_.touch(*cursor);
  }
  for (const store::CursorId id : cursors_.with_dead()) cursors_.find(id)->forget_failures();
  cursors_.letters().note_stored(stored, now_);
  try_again_at({});
}

void DeadLetters::try_again_at(Instant time) {
  if (stage_ == Stage::saving || stage_ == Stage::making) return;
  stage_ = Stage::idle;
  letters_.clear();
  next_round_ = time;
}

}  // namespace pssp::delivery
