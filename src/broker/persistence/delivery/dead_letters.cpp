#include "broker/persistence/delivery/dead_letters.h"

#include <algorithm>

#include "common/base/text.h"

namespace pssp::delivery {
namespace {

constexpr size_t kMaxLetterBytesPerCommit = 512 * kKiB;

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

DeadLetters::DeadLetters(Exchange& exchange, messages::StorageStats& stats)
    : exchange_(exchange), stats_(stats) {
  const auto& with_dead = exchange_.cursors().with_dead();
  for (const store::CursorId id : std::vector(with_dead.begin(), with_dead.end())) {
    gather(*exchange_.cursors().find(id));
  }
}

void DeadLetters::gather(Cursor& cursor) {
  Backlog& backlog = cursor.backlog();
  Budget unlimited(INT64_MAX);
  std::vector<Offset> damaged;
  for (const Offset offset : backlog.dead()) {
    // Every group's oldest is taken, since that may be the one that holds retention up.
    if (bytes_ >= kMaxLetterBytesPerCommit && offset != *backlog.dead().begin()) break;
    const store::RowPtr& row = cursor.feed().row_of(offset, unlimited);
    if (!row) {
      damaged.push_back(offset);
      continue;
    }
    letters_.push_back(
        {&cursor, offset,
         dead_letter_content(cursor, row->record(offset), backlog.find(offset)->failed_attempts)});
    bytes_ += letters_.back().content.size() + store::Log::Append::kRecordOverheadBytes;
  }
  for (const Offset offset : damaged) {
    ++stats_.lost_to_damage;
    backlog.write_off(offset);
    cursor.report_loss({1, offset, true});
    exchange_.touch(cursor);
  }
}

bool DeadLetters::has_original_before(Offset end) const {
  return std::any_of(letters_.begin(), letters_.end(),
                     [end](const Letter& letter) { return letter.original < end; });
}

void DeadLetters::add_to(store::Log::Append& append) const {
  for (const Letter& letter : letters_) {
    append.add(append.topic(dead_topic_of(*letter.cursor)).value(), letter.content.view(), true, 0);
  }
}

void DeadLetters::write(store::Transaction& transaction) {
  for (auto letter = letters_.begin(); letter != letters_.end();) {
    Cursor& cursor = *letter->cursor;
    store::SavedCursor saved = cursor.snapshot();
    std::vector<Offset> originals;
    for (; letter != letters_.end() && letter->cursor == &cursor; ++letter)
      originals.push_back(letter->original);
    std::erase_if(saved.progress.unsettled, [&](const store::Progress::Unsettled& entry) {
      return std::binary_search(originals.begin(), originals.end(), entry.posting.offset);
    });
    exchange_.cursors().write(transaction, cursor, std::move(saved));
  }
  transaction.after_commit([this] {
    stats_.dead_lettered += letters_.size();
    for (const Letter& letter : letters_) {
      letter.cursor->backlog().write_off(letter.original);
      exchange_.touch(*letter.cursor);
    }
  });
}

}  // namespace pssp::delivery
