#include "broker/persistence/operations.h"

#include <algorithm>

#include "broker/persistence/erase_operations.h"
#include "broker/persistence/paging.h"
#include "broker/persistence/refusals.h"
#include "broker/persistence/survey.h"
#include "common/base/overloaded.h"
#include "common/base/text.h"

namespace pssp::persistence {
namespace {

using delivery::Cursor;

// Counting a backlog reads the index, so one request does that for this many that are not yet counted.
constexpr size_t kMaxLongSurveys = 16;
constexpr int64_t kSurveyOperations = 4096;
constexpr size_t kCursorsShown = 100;

store::CursorId id_of(const Cursor* cursor) {
  return cursor->id();
}

bool is_in_flight(Cursor& cursor, const store::Posting& posting) {
  const delivery::Backlog::Entry* entry = cursor.backlog().find(posting.offset);
  return entry != nullptr && entry->state == delivery::Backlog::State::in_flight;
}

void describe_delivery(Cursor& cursor, const store::Posting& posting, json::Object& item) {
  const delivery::Backlog::Entry* entry = cursor.backlog().find(posting.offset);
  item.set("state", is_in_flight(cursor, posting) ? "in_flight" : "waiting");
  if (entry != nullptr) item.set("attempt", entry->failed_attempts + 1);
  for (const delivery::Subscription* member : cursor.members()) {
    const auto& window = member->outstanding();
    if (std::none_of(window.begin(), window.end(),
                     [&](const auto& sent) { return sent.second.offset == posting.offset; })) {
      continue;
    }
    item.set("inflightAt", json::Object{{"clientId", member->session.principal->client_id},
                                        {"workerID", member->worker_id()},
                                        {"connectionId", concat(member->session.recipient.session)}});
  }
}

}  // namespace

wire::Outcome Operations::run(const messages::StorageOperation& operation, store::AuditEntry entry, Now now) {
  // A change to a cursor stores its audit entry in its own transaction.
  const auto audited = [&](wire::Outcome outcome) {
    if (std::holds_alternative<json::Object>(outcome)) store_.audit.add_if_room(store_.committer, entry);
    return outcome;
  };
  return std::visit(
      Overloaded{
          [&](const messages::ListPrincipals& request) {
            return audited(list_principals(store_.principals, request));
          },
          [&](const messages::ListCursors& request) { return audited(list_cursors(request)); },
          [&](const messages::ListAudit& request) { return audited(list_audit(store_.audit, request)); },
          [&](const messages::Trace& request) { return audited(trace(request, now)); },
          [&](const messages::MoveCursor& request) { return move_cursor(request, entry); },
          [&](const messages::DeleteCursor& request) { return delete_cursor(request, entry, now); },
          [&](const messages::StartBackup& request) { return audited(start_backup(request, entry, now)); },
          [&](const messages::BackupStatus&) { return audited(backup_.status()); },
          [&](const messages::ListTopics& request) { return audited(topics_.list(request)); },
          [&](const messages::EraseMessages& request) { return erase_messages(store_, request, entry, now); },
          [&](const messages::EraseStatus& request) {
            return audited(report_erasure(store_, request, entry.actor));
          },
          [&](const messages::ListDeadLetters& request) { return audited(list_dead_letters(request, now)); },
          [&](const messages::RetryDeadLetters& request) {
            return letters_.retry(request.share_group, request.ids, entry, now);
          },
          [&](const messages::DropDeadLetters& request) {
            return letters_.drop(request.share_group, request.ids, entry, now);
          },
      },
      operation);
}

wire::Outcome Operations::list_dead_letters(const messages::ListDeadLetters& request, Now now) {
  const std::optional<uint64_t> after = page_after(request.page, 0);
  if (!after) return bad_page_error();
  return letters_.list(request.share_group, *after, request.page.limit, now);
}

wire::Outcome Operations::start_backup(const messages::StartBackup& request, store::AuditEntry& entry,
                                       Now now) {
  wire::OrError<std::string> path = backup_.start(settings_->storage.backup_directory, request.name, now);
  if (auto* refusal = std::get_if<wire::Error>(&path)) return std::move(*refusal);
  entry.detail = std::get<std::string>(path);
  return json::Object{{"file", entry.detail}};
}

json::Object Operations::describe(const Cursor& cursor) {
  const store::CursorKey& key = cursor.key();
  json::Object item{
      {"cursorId", cursor.id()}, {"mode", key.is_group() ? "shared" : "broadcast"}, {"filter", key.filter}};
  if (key.is_group()) return item.set("shareGroup", key.name);
  if (const auto owner = store_.principals.find(key.principal)) item.set("clientId", owner->client_id);
  if (!key.is_waiting_for_device()) item.set("workerID", key.name);
  return item;
}

wire::Outcome Operations::list_cursors(const messages::ListCursors& request) {
  const std::optional<uint64_t> after = page_after(request.page, 0);
  if (!after) return bad_page_error();
  const size_t limit = request.page.limit;
  const std::string& group = request.share_group;
  std::optional<int64_t> owner;
  if (!request.client_id.empty()) {
    const std::optional<auth::Principal> principal = store_.principals.find(request.client_id);
    owner = principal ? principal->id : -1;
  }

  std::vector<Cursor*> cursors;
  const auto& all = cursors_.by_id();
  for (auto entry = all.upper_bound(*after); entry != all.end() && cursors.size() <= limit; ++entry) {
    const store::CursorKey& key = entry->second->key();
    const bool is_wanted =
        (!owner || key.principal == *owner) && (group.empty() || (key.is_group() && key.name == group));
    if (is_wanted && entry->second->is_durable()) cursors.push_back(entry->second.get());
  }

  size_t long_surveys = 0;
  return make_page(
      cursors, limit, [&](Cursor* cursor) { return describe_backlog(*cursor, long_surveys); }, id_of);
}

json::Object Operations::describe_backlog(Cursor& cursor, size_t& long_surveys) {
  Survey found{.messages = cursor.backlog().measured().messages,
               .gap_messages = cursor.gap().messages + cursor.gap().erased};
  while (!found.is_exact && long_surveys < kMaxLongSurveys) {
    store::Budget budget(kSurveyOperations);
    found = survey(cursor, budget);
    long_surveys += static_cast<size_t>(!found.is_exact);
  }
  json::Object item = describe(cursor);
  item.set("members", cursor.members().size()).set("inflight", cursor.inflight());
  item.set("backlog", found.messages).set("backlogExact", found.is_exact);
  return item.set_if("oldestUnackedAt", found.oldest_unix_ms).set("gapMessages", found.gap_messages);
}

json::Object Operations::describe_with_cursors(const auth::Principal& principal) {
  std::vector<Cursor*> cursors = cursors_.of_principal(principal.id);
  for (const auth::Grant& grant : principal.grants) {
    if (!grant.is_shared()) continue;
    if (Cursor* group = cursors_.find({store::CursorKey::kGroup, grant.filter, grant.share_group}))
      cursors.push_back(group);
  }
  json::Array items;
  uint64_t backlog = 0;
  bool is_exact = cursors.size() <= kCursorsShown;
  size_t long_surveys = 0;
  for (size_t i = 0; i < std::min(cursors.size(), kCursorsShown); ++i) {
    json::Object item = describe_backlog(*cursors[i], long_surveys);
    backlog += item.integer("backlog");
    is_exact &= item.boolean("backlogExact");
    items.emplace_back(std::move(item));
  }
  json::Object result = describe_principal(principal);
  result.set("cursorCount", cursors.size()).set("cursors", std::move(items));
  return result.set("backlog", backlog).set("backlogExact", is_exact);
}

wire::Outcome Operations::trace(const messages::Trace& request, Now now) {
  const std::string& name = request.topic;
  const uint64_t sequence = request.sequence;
  const std::optional<store::TopicId> topic = store_.log.topics().find(name);
  if (sequence > store_.log.topics().last_sequence_of(name)) {
    return wire::make_error(wire::code::kNotFound, concat(printable(name), " has no message ", sequence));
  }
  // A topic with nothing left is known by its last sequence alone.
  const std::optional<store::Posting> retained =
      topic ? store_.log.find_sequence(*topic, sequence) : std::nullopt;
  const std::optional<store::Posting> carried =
      retained || !topic ? std::nullopt : find_carried(*topic, sequence);

  std::vector<Cursor*> cursors;
  const std::optional<store::CursorId> after = page_after(request.page, 0);
  if (!after) return bad_page_error();
  cursors_.match(name, [&](const delivery::CursorSet::Sharers& sharers) {
    // No filter can have more than a page's worth among the first.
    size_t wanted = request.page.limit + 1;
    for (auto entry = sharers.upper_bound(*after); entry != sharers.end() && wanted > 0; ++entry) {
      if (!entry->second->is_durable()) continue;
      cursors.push_back(entry->second);
      --wanted;
    }
  });
  std::sort(cursors.begin(), cursors.end(),
            [](const Cursor* a, const Cursor* b) { return a->id() < b->id(); });

  const auto has_lapsed = [this](const store::Posting& posting) {
    return store_.lifetimes.lapse_of(posting).has_value();
  };
  const auto to_item = [&](Cursor* cursor) {
    json::Object item = describe(*cursor);
    const std::optional<store::Posting> stored = retained ? retained : carried;
    const std::optional<json::Object> letter =
        stored ? cursors_.letters().describe(cursor->id(), stored->offset, now) : std::nullopt;
    if (letter) return item.set("state", "dead_lettered").set("deadLetter", *letter);
    const bool is_owed = stored && cursor->backlog().owes(*stored);
    if (is_owed && (!has_lapsed(*stored) || is_in_flight(*cursor, *stored))) {
      describe_delivery(*cursor, *stored, item);
    } else {
      // Only the cursors that are owed a carried message still have it.
      item.set("state", retained && !has_lapsed(*retained) ? "acknowledged" : "gone");
    }
    return item;
  };
  json::Object page = make_page(cursors, request.page.limit, to_item, id_of);
  const std::optional<store::Lapse> lapse = retained ? store_.lifetimes.lapse_of(*retained) : std::nullopt;
  const bool is_shown = retained && (!lapse || lapse->reason == store::Lapse::Reason::expired);
  page.set("retained", is_shown);
  if (!is_shown) return page;
  page.set("offset", retained->offset);
  page.set("storedAt", store_.log.stored_unix_us(retained->offset) / 1000);
  return page;
}

// The index of carried messages has no sequences, so this reads a few of their rows.
std::optional<store::Posting> Operations::find_carried(store::TopicId topic, uint64_t sequence) {
  constexpr size_t kPostingsPerScan = 4096;
  const auto sequence_of = [this](const store::Posting& posting) {
    const store::RowPtr row = store_.rows.read_now(posting.offset);
    return row ? row->record(posting.offset).sequence : 0;
  };
  for (store::Offset from = 1; from < store_.log.begin();) {
    std::vector<store::Posting> postings;
    from = store_.log.scan(topic, from, kPostingsPerScan, postings);
    const auto found =
        std::partition_point(postings.begin(), postings.end(),
                             [&](const store::Posting& posting) { return sequence_of(posting) < sequence; });
    if (found != postings.end())
      return sequence_of(*found) == sequence ? std::optional(*found) : std::nullopt;
  }
  return std::nullopt;
}

Cursor* Operations::find_cursor(uint64_t id) {
  Cursor* cursor = cursors_.find(static_cast<store::CursorId>(id));
  return cursor != nullptr && cursor->is_durable() ? cursor : nullptr;
}

wire::Outcome Operations::move_cursor(const messages::MoveCursor& request, store::AuditEntry& entry) {
  Cursor* cursor = find_cursor(request.cursor_id);
  if (cursor == nullptr) return wire::make_error(wire::code::kNotFound, "there is no such cursor");
  const std::optional<auth::PackedPrincipal> owner(store_.principals.find(cursor->key().principal));
  const store::Offset offset = exchange_.locate(cursor, request.to, owner ? &*owner : nullptr);

  entry.detail = describe(*cursor).set("from", cursor->backlog().floor()).set("to", offset).dump();
  const bool is_committed = store_.committer.commit([&](store::Transaction& transaction) {
    cursors_.change(transaction, *cursor, {.move_to = offset});
    store_.audit.add(entry);
  });
  if (!is_committed) return disk_full_error();
  exchange_.wake(*cursor);
  return json::Object{{"offset", offset}};
}

wire::Outcome Operations::delete_cursor(const messages::DeleteCursor& request, store::AuditEntry& entry,
                                        Now now) {
  Cursor* cursor = find_cursor(request.cursor_id);
  if (cursor != nullptr && cursor->is_group() && cursor->idle_since_unix_ms == 0) {
    // Without its cursor, the group's work would be lost without a word until a worker next subscribed.
    return wire::make_error(
        wire::code::kInvalidRequest,
        "a principal still has this group's grant: remove that first, or move the cursor to latest");
  }
  entry.detail = cursor != nullptr ? describe(*cursor).dump() : "there was none";
  const bool is_committed = store_.committer.commit([&](store::Transaction& transaction) {
    if (cursor != nullptr) exchange_.erase(transaction, *cursor, now);
    store_.audit.add(entry);
  });
  if (!is_committed) return disk_full_error();
  return json::Object{{"deleted", cursor != nullptr}};
}

}  // namespace pssp::persistence
