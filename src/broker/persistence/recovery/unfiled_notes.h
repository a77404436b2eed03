#pragma once

#include <map>
#include <string>
#include <vector>

#include "broker/persistence/recovery/catalog.h"

namespace pssp::recovery {

// What was stored together with the messages, and which the tables may not have yet.
struct UnfiledNotes {
  struct UsedMark {
    store::Mark mark;
    uint64_t used_unix_ms = 0;
  };

  // Both take them in the order in which they were stored. New topics go straight to the catalog.
  void add_trailer(std::string_view trailer, Catalog& catalog);
  void add_mark(store::MarkNote note, uint64_t stored_unix_us);

  std::map<std::string, UsedMark> marks;  // By ProducerKey::packed().
  // In the order in which they were written.
  std::vector<std::variant<store::PresenceNote, store::PacketIdNote, store::WillNote>> others;
  std::vector<store::DeadLetterNote> dead_letters;
};

}  // namespace pssp::recovery
