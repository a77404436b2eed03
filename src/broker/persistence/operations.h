#pragma once

#include "broker/messages/management_requests.h"
#include "broker/persistence/delivery/letter_operations.h"
#include "broker/persistence/listings.h"
#include "broker/persistence/recovery/backup.h"
#include "common/base/json.h"

namespace pssp::persistence {

// The management operations that look at, or mend, what the persistence thread owns (docs/management.md).
class Operations {
 public:
  Operations(store::Store& store, const delivery::Settings& settings, delivery::CursorSet& cursors,
             delivery::Exchange& exchange, recovery::Backup& backup)
      : store_(store), settings_(settings), cursors_(cursors), exchange_(exchange), backup_(backup) {}

  // `entry` says who asks. If the operation succeeds, it is completed and stored here. A refusal
  // leaves everything as it was.
  wire::Outcome run(const messages::StorageOperation& operation, store::AuditEntry entry, Now now);

  // What is stored of getPrincipal's result.
  json::Object describe_with_cursors(const auth::Principal& principal);

 private:
  wire::Outcome list_cursors(const messages::ListCursors& request);
  wire::Outcome list_dead_letters(const messages::ListDeadLetters& request, Now now);
  wire::Outcome trace(const messages::Trace& request, Now now);
  wire::Outcome move_cursor(const messages::MoveCursor& request, store::AuditEntry& entry);
  wire::Outcome delete_cursor(const messages::DeleteCursor& request, store::AuditEntry& entry, Now now);
  wire::Outcome start_backup(const messages::StartBackup& request, store::AuditEntry& entry, Now now);

  json::Object describe(const delivery::Cursor& cursor);
  // An item of listCursors. `long_surveys` counts those of the whole request.
  json::Object describe_backlog(delivery::Cursor& cursor, size_t& long_surveys);
  std::optional<store::Posting> find_carried(store::TopicId topic, uint64_t sequence);
  delivery::Cursor* find_cursor(uint64_t id);

  store::Store& store_;
  const delivery::Settings& settings_;
  delivery::CursorSet& cursors_;
  delivery::Exchange& exchange_;
  recovery::Backup& backup_;
  TopicLister topics_{store_};
  delivery::LetterOperations letters_{store_, cursors_, exchange_};
};

}  // namespace pssp::persistence
