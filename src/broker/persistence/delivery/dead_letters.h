#pragma once

#include <vector>

#include "broker/persistence/delivery/exchange.h"

namespace pssp::delivery {

// Turns messages that are out of attempts into messages on $dead/<group>, a bounded round at a time.
//
// The commit that stores a letter has a note that takes the original out of its saved cursor, so a crash
// leaves either both or neither. That note can only take out what the saved cursor lists, so a round saves
// the cursors first, and with them the letters' rows in KeptLetters.
class DeadLetters {
 public:
  DeadLetters(store::Store& store, CursorSet& cursors, Exchange& exchange, messages::StorageStats& stats)
      : store_(store), cursors_(cursors), exchange_(exchange), stats_(stats) {}

  // Begins a round, or goes on with making its letters, and looks after those that are kept.
  void step(Now now, Budget& budget);
  Instant next_deadline() const;

  // ---- For the commit

  bool is_ready() const { return stage_ == Stage::ready; }
  size_t bytes() const { return is_ready() ? bytes_ : 0; }
  bool has_original_before(Offset end) const;
  // They must be ready.
  void add_to(store::Append& append);
  bool is_being_stored() const { return stage_ == Stage::being_stored; }
  // Both end the round, if it is ready or being stored.
  void on_stored();
  void try_again_at(Instant time);

 private:
  enum class Stage { idle, making, saving, ready, being_stored };

  struct Letter {
    store::CursorId cursor;
    Offset original;
    uint16_t failed_attempts = 0;
    ByteBuffer content;  // Empty until it has been made.
    KeptLetters::Facts facts;
    Offset copy = 0;  // Its own offset, once it is in a commit.
  };

  void begin_round();
  bool make_some(Budget& budget);
  void save(Budget& budget);
  void write_off(Cursor& cursor, Offset original, std::optional<Lapse> lapse);
  // Null unless it still exists and the original is still dead in it.
  Cursor* cursor_of(const Letter& letter);
  // False if the original is still being read.
  bool make(Letter& letter, Budget& budget);

  store::Store& store_;
  CursorSet& cursors_;
  Exchange& exchange_;
  messages::StorageStats& stats_;
  Now now_;  // Of the last step.
  Stage stage_ = Stage::idle;
  Instant next_round_;
  std::vector<Letter> letters_;  // By cursor, then by offset.
  size_t made_ = 0;
  bool is_reading_ = false;
  size_t bytes_ = 0;
};

}  // namespace pssp::delivery
