#pragma once

#include <deque>

#include "broker/persistence/store/budget.h"
#include "broker/persistence/store/committer.h"
#include "broker/persistence/store/cursor_table.h"
#include "broker/persistence/store/notes.h"
#include "broker/persistence/store/producer_marks.h"
#include "broker/persistence/store/topic_table.h"

namespace pssp::store {

// The notes that are one statement each, inside a transaction.
void file_note(Database& database, const PresenceNote& note);
void file_note(Database& database, const PacketIdNote& note);
void file_note(Database& database, const WillNote& note);

// Brings the notes of durable commits into SQLite, in small steps between commits. Filing a note again
// changes nothing, so replaying a tail need not know how far this had got.
class NoteFiler {
 public:
  NoteFiler(Database& database, Committer& committer, TopicTable& topics, ProducerMarks& marks)
      : database_(database), committer_(committer), topics_(topics), marks_(marks) {}

  // Takes the notes of a commit that has just become durable.
  void take(std::string_view trailer);
  // The same at start-up, when the commit's new topics are not yet in memory. It comes before the commit's
  // rows.
  void replay(std::string_view trailer);

  bool is_done() const { return waiting_.empty(); }
  // False if the disk is full.
  bool file_some(Budget& budget);

 private:
  void take(Note note, uint64_t stored_unix_ms);
  void file(Transaction& transaction, const Note& note, Budget& budget);

  Database& database_;
  Committer& committer_;
  TopicTable& topics_;
  ProducerMarks& marks_;
  std::deque<Note> waiting_;  // Never a MarkNote, which ProducerMarks takes at once.
};

}  // namespace pssp::store
