#pragma once

#include <deque>
#include <memory>
#include <set>

#include "broker/persistence/store/budget.h"
#include "broker/persistence/store/committer.h"
#include "broker/persistence/store/mark.h"
#include "broker/persistence/store/notes.h"
#include "common/base/keyed_set.h"

namespace pssp::store {

// Each producer's mark. It is stored in a note of every commit that changes it, and so costs no write of its
// own.
//
// The marks of connected and recent producers are in memory. Closing a segment saves all those that the table
// lacks as one blob. A mark moves to its row in the table when its producer leaves or falls silent.
class ProducerMarks {
 public:
  // How many marks a principal keeps at least, besides those of its connected producers.
  static constexpr size_t kMinPerPrincipal = 1024;
  static constexpr uint64_t kMaxIdleMs = uint64_t{7} * 24 * 3600 * 1000;

  ProducerMarks(Database& database, Committer& committer);

  // Between these two, a producer's mark is never forgotten, and the copy of its key that connect() returns
  // stays in place.
  const ProducerKey& connect(const ProducerKey& producer);
  void disconnect(const ProducerKey& producer);
  // As far as it is durable.
  Mark find(const ProducerKey& producer);

  // For each commit that has become durable.
  void note(MarkNote note, uint64_t stored_unix_ms);
  // In the transaction that closes the tail.
  void write_recent();

  // Now and then: finds the marks of producers that have fallen silent.
  void find_silent(uint64_t unix_ms);
  bool has_marks_to_file() const { return !to_file_.empty() || !to_trim_.empty(); }
  // Moves some marks to the table, where each principal keeps its `max_per_principal` most recent ones. False
  // if the disk is full.
  bool file_some(size_t max_per_principal, Budget& budget);
  // Forgets the marks that have not been used for kMaxIdleMs.
  void forget_idle(uint64_t unix_ms);

 private:
  struct Entry {
    ProducerKey producer;
    Mark mark;
    uint64_t used_unix_ms = 0;
    uint32_t connections = 0;
    bool is_filed = true;  // The table has it as it is here.
    bool is_queued = false;
  };

  static std::string_view key_of(const Entry& entry) { return entry.producer.packed(); }

  Entry& at(std::string_view packed) { return **recent_.find(packed); }
  Entry& add(Entry entry) { return **recent_.insert(std::make_unique<Entry>(std::move(entry))).first; }
  Entry load(const ProducerKey& producer);
  void queue(Entry& entry);
  bool write_queued(Budget& budget);
  void trim(int64_t principal, size_t max_marks, Budget& budget);

  Database& database_;
  Committer& committer_;
  KeyedSet<std::unique_ptr<Entry>, key_of> recent_;
  std::deque<std::string> to_file_;
  std::set<int64_t> to_trim_;  // Principals that may have too many marks in the table.
};

}  // namespace pssp::store
