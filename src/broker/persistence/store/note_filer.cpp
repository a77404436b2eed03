#include "broker/persistence/store/note_filer.h"

#include "common/base/overloaded.h"
#include "common/base/text.h"

namespace pssp::store {

void file_note(Database& database, const PresenceNote& note) {
  database.run(
      note.is_online ? "INSERT OR IGNORE INTO online VALUES (?)" : "DELETE FROM online WHERE client_id = ?",
      note.client_id);
}

// A session that was saved after the publish knows better, since the ID may have been released by then.
void file_note(Database& database, const PacketIdNote& note) {
  database.run(
      "INSERT OR IGNORE INTO mqtt_received SELECT id, ? FROM mqtt_sessions WHERE id = ? AND received_before "
      "<= ?",
      note.packet_id, note.session, note.offset);
}

void file_note(Database& database, const WillNote& note) {
  database.run("DELETE FROM mqtt_wills WHERE id = ?", note.will);
}

void NoteFiler::take(std::string_view trailer) {
  const uint64_t unix_ms = RowHeader::read(trailer).value().stored_unix_us / 1000;
  Trailer::for_each_note(trailer, [&](Note note) { take(std::move(note), unix_ms); });
}

void NoteFiler::replay(std::string_view trailer) {
  const uint64_t unix_ms = RowHeader::read(trailer).value().stored_unix_us / 1000;
  Trailer::for_each_note(trailer, [&](Note note) {
    if (const auto* topic = std::get_if<TopicNote>(&note)) {
      if (topic->topic > topics_.size()) throw Damage(concat("topic ", topics_.size(), " is missing"));
      const bool was_filed = topic->topic < topics_.size() && !topics_[topic->topic].name.empty();
      if (was_filed) return;
      topics_.put(topic->topic, topic->name, topic->creator);
    }
    take(std::move(note), unix_ms);
  });
}

void NoteFiler::take(Note note, uint64_t stored_unix_ms) {
  if (auto* mark = std::get_if<MarkNote>(&note)) return marks_.note(std::move(*mark), stored_unix_ms);
  waiting_.push_back(std::move(note));
}

bool NoteFiler::file_some(Budget& budget) {
  if (is_done()) return true;
  size_t count = 0;
  budget.spend(cost::kTransaction);
  const bool is_filed = committer_.commit([&](Transaction& transaction) {
    do file(transaction, waiting_[count], budget);
    while (++count < waiting_.size() && !budget.is_spent());
  });
  if (is_filed) waiting_.erase(waiting_.begin(), waiting_.begin() + count);
  return is_filed;
}

void NoteFiler::file(Transaction& transaction, const Note& note, Budget& budget) {
  budget.spend(cost::kSqlWrite / 2);
  std::visit(Overloaded{
                 [&](const TopicNote& topic) { topics_.write(transaction, topic.topic); },
                 [&](const DeadLetterNote& letters) { CursorTable(database_).settle(letters); },
                 [](const MarkNote&) {},
                 [&](const auto& other) { file_note(database_, other); },
             },
             note);
}

}  // namespace pssp::store
