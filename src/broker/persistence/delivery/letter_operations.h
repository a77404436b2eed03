#pragma once

#include <optional>
#include <vector>

#include "broker/persistence/delivery/exchange.h"

namespace pssp::delivery {

// What an operator does with dead letters (docs/management.md). A group here is a name, with all the filters
// that it has.
class LetterOperations {
 public:
  using Choice = std::optional<std::vector<uint64_t>>;  // Letters by ID, or else all of the group's.

  LetterOperations(store::Store& store, CursorSet& cursors, Exchange& exchange)
      : store_(store), cursors_(cursors), exchange_(exchange) {}

  // Of every group if `group` is empty.
  wire::Outcome list(const std::string& group, uint64_t after, size_t limit, Now now);
  // Both store `entry` in the transaction that makes the change.
  wire::Outcome retry(const std::string& group, const Choice& choice, store::AuditEntry entry, Now now);
  wire::Outcome drop(const std::string& group, const Choice& choice, store::AuditEntry entry, Now now);

 private:
  struct Chosen {
    Cursor* cursor;
    std::vector<LetterId> ids;
  };

  struct Counts {
    size_t retried = 0;
    size_t expired = 0;
    size_t withheld = 0;
  };

  wire::OrError<std::vector<Chosen>> choose(const std::string& group, const Choice& choice);
  void retry(store::Transaction& transaction, const Chosen& chosen, Now now, Counts& counts);

  store::Store& store_;
  CursorSet& cursors_;
  Exchange& exchange_;
};

}  // namespace pssp::delivery
