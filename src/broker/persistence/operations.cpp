#include "broker/persistence/operations.h"

#include <algorithm>

#include "broker/persistence/survey.h"
#include "common/base/text.h"

namespace pssp::persistence {
namespace {

using delivery::Cursor;

// Counting a backlog reads the index, so one request does that for this many that are not yet counted.
constexpr size_t kMaxLongSurveys = 16;

size_t page_limit(const json::Object& request) {
  return request.optional_integer("limit", 1, 1000).value_or(100);
}

std::optional<uint64_t> page_after(const json::Object& request) {
  const std::optional<std::string> after = request.optional_string("after");
  if (!after) return std::nullopt;
  const std::optional<uint64_t> number = parse_unsigned(*after);
  if (!number || *number > json::kMaxInteger)
    throw json::Error("after must be the `next` of the page before");
  return number;
}

// `rows` has one more than `limit` if there is a further page.
template <typename Row, typename ToItem, typename ToKey>
json::Object make_page(const std::vector<Row>& rows, size_t limit, ToItem to_item, ToKey to_key) {
  json::Array items;
  for (size_t i = 0; i < std::min(rows.size(), limit); ++i) items.emplace_back(to_item(rows[i]));
  json::Object page{{"items", std::move(items)}};
  if (rows.size() > limit) page.set("next", concat(to_key(rows[limit - 1])));
  return page;
}

store::CursorId id_of(const Cursor* cursor) {
  return cursor->id();
}

void describe_delivery(Cursor& cursor, const store::Posting& posting, json::Object& item) {
  const delivery::Backlog::Entry* entry = cursor.backlog().find(posting.offset);
  const bool is_in_flight = entry != nullptr && entry->state == delivery::Backlog::State::in_flight;
  item.set("state", is_in_flight ? "in_flight" : "waiting");
  if (entry != nullptr) item.set("attempt", entry->failed_attempts + 1);
  if (!is_in_flight) return;
  for (const delivery::Subscription* member : cursor.members()) {
    const auto& window = member->outstanding();
    if (std::none_of(window.begin(), window.end(),
                     [&](const auto& sent) { return sent.second.offset == posting.offset; })) {
      continue;
    }
    item.set("inflightAt", json::Object{{"clientId", member->subscriber.principal->client_id},
                                        {"workerID", member->worker_id},
                                        {"connectionId", concat(member->subscriber.recipient.session)}});
  }
}

}  // namespace

json::Object Operations::run(const json::Object& request, store::AuditEntry entry, Now now) {
  const std::string& op = request.string("op");
  if (op == "moveCursor") return move_cursor(request, entry);
  if (op == "deleteCursor") return delete_cursor(request, entry, now);

  json::Object result;
  if (op == "listPrincipals") {
    result = list_principals(request);
  } else if (op == "listCursors") {
    result = list_cursors(request);
  } else if (op == "listAudit") {
    result = list_audit(request);
  } else if (op == "trace") {
    result = trace(request, now);
  } else if (op == "backupStatus") {
    result = backup_.status();
  } else if (op == "startBackup") {
    entry.detail =
        backup_.start(exchange_.config().storage.backup_directory, request.optional_string("name"), now);
    result.set("file", entry.detail);
  } else {
    throw wire::Refusal(wire::code::kUnknownOperation, concat("there is no operation ", printable(op, 64)));
  }
  store_.audit.add_if_room(entry);
  return result;
}

json::Object Operations::list_principals(const json::Object& request) {
  const size_t limit = page_limit(request);
  const auto to_item = [this](const std::string& client_id) {
    const auth::Principal principal = store_.principals.find(client_id).value();
    return principal.to_json().set("createdAt", principal.created_unix_ms);
  };
  return make_page(store_.principals.client_ids(request.optional_string("after").value_or(""), limit + 1),
                   limit, to_item, std::identity());
}

json::Object Operations::list_audit(const json::Object& request) {
  const size_t limit = page_limit(request);
  return make_page(store_.audit.newest_before(page_after(request).value_or(INT64_MAX), limit + 1), limit,
                   std::mem_fn(&store::AuditEntry::to_json), std::mem_fn(&store::AuditEntry::id));
}

json::Object Operations::describe(const Cursor& cursor) {
  const store::CursorKey& key = cursor.key();
  json::Object item{
      {"cursorId", cursor.id()}, {"mode", key.is_group() ? "shared" : "broadcast"}, {"filter", key.filter}};
  if (key.is_group()) return item.set("shareGroup", key.name);
  if (const auto owner = store_.principals.find(key.principal)) item.set("clientId", owner->client_id);
  if (!key.name.empty()) item.set("workerID", key.name);
  return item;
}

json::Object Operations::list_cursors(const json::Object& request) {
  const size_t limit = page_limit(request);
  const std::optional<std::string> group = request.optional_string("shareGroup");
  std::optional<int64_t> owner;
  if (const auto client_id = request.optional_string("clientId")) {
    const std::optional<auth::Principal> principal = store_.principals.find(*client_id);
    owner = principal ? principal->id : -1;
  }

  std::vector<Cursor*> cursors;
  const auto& all = exchange_.cursors().by_id();
  for (auto entry = all.upper_bound(page_after(request).value_or(0));
       entry != all.end() && cursors.size() <= limit; ++entry) {
    const store::CursorKey& key = entry->second->key();
    const bool is_wanted =
        (!owner || key.principal == *owner) && (!group || (key.is_group() && key.name == *group));
    if (is_wanted && !entry->second->is_live()) cursors.push_back(entry->second.get());
  }

  size_t long_surveys = 0;
  const auto to_item = [&](Cursor* cursor) {
    Survey found{cursor->backlog().measured().messages};
    while (!found.is_exact && long_surveys < kMaxLongSurveys) {
      found = survey(*cursor);
      long_surveys += static_cast<size_t>(!found.is_exact);
    }
    json::Object item = describe(*cursor);
    item.set("members", cursor->members().size()).set("inflight", cursor->inflight());
    item.set("backlog", found.messages).set("backlogExact", found.is_exact);
    item.set_if("oldestUnackedAt", found.oldest_unix_ms).set("gapMessages", cursor->gap().messages);
    return item;
  };
  return make_page(cursors, limit, to_item, id_of);
}

json::Object Operations::trace(const json::Object& request, Now now) {
  const std::string& name = request.string("topic");
  const uint64_t sequence = request.integer("sequence", 1);
  const std::optional<store::TopicId> topic = store_.log.topics().find(name);
  if (!topic || sequence > store_.log.topics()[*topic].last_sequence) {
    throw wire::Refusal(wire::code::kNotFound, concat(printable(name), " has no message ", sequence));
  }
  const std::optional<store::Posting> retained = store_.log.find_sequence(*topic, sequence);

  std::vector<Cursor*> cursors;
  const store::CursorId after = page_after(request).value_or(0);
  exchange_.cursors().match(name, [&](const delivery::CursorSet::Sharers& sharers) {
    std::copy_if(sharers.begin(), sharers.end(), std::back_inserter(cursors),
                 [&](const Cursor* cursor) { return !cursor->is_live() && cursor->id() > after; });
  });
  std::sort(cursors.begin(), cursors.end(),
            [](const Cursor* a, const Cursor* b) { return a->id() < b->id(); });

  const auto to_item = [&](Cursor* cursor) {
    json::Object item = describe(*cursor);
    const std::optional<store::Posting> posting =
        retained ? retained : store_.carried.find_sequence(cursor->id(), *topic, sequence);
    if (posting && !cursor->backlog().owes(*posting)) {
      item.set("state", posting->has_expired(now.unix_ms()) ? "gone" : "acknowledged");
    } else if (posting &&
               (!posting->has_expired(now.unix_ms()) || cursor->backlog().find(posting->offset) != nullptr)) {
      describe_delivery(*cursor, *posting, item);
    } else {
      item.set("state", "gone");
    }
    return item;
  };
  json::Object page = make_page(cursors, page_limit(request), to_item, id_of);
  page.set("retained", retained.has_value());
  if (!retained) return page;
  page.set("offset", retained->offset);
  if (const store::RowPtr& row = store_.log.row_of(retained->offset))
    page.set("storedAt", row->stored_unix_us() / 1000);
  return page;
}

Cursor* Operations::find_cursor(const json::Object& request) {
  Cursor* cursor = exchange_.cursors().find(static_cast<store::CursorId>(request.integer("cursorId")));
  return cursor != nullptr && !cursor->is_live() ? cursor : nullptr;
}

json::Object Operations::move_cursor(const json::Object& request, store::AuditEntry& entry) {
  const wire::Position position = wire::read_position(request, "to");
  if (position.kind == wire::Position::Kind::resume) throw json::Error("to must name a place in the log");
  Cursor* cursor = find_cursor(request);
  if (cursor == nullptr) throw wire::Refusal(wire::code::kNotFound, "there is no such cursor");
  const std::optional<auth::Principal> owner = store_.principals.find(cursor->key().principal);
  const store::Offset offset = exchange_.locate(*cursor, position, owner ? &*owner : nullptr);

  store::SavedCursor saved = cursor->snapshot();
  saved.progress = {.next = offset, .carried_bytes = saved.progress.carried_bytes};
  entry.detail = describe(*cursor).set("from", cursor->backlog().floor()).set("to", offset).dump();
  store::Transaction transaction(store_.database);
  exchange_.cursors().write(transaction, *cursor, std::move(saved));
  store_.audit.add(entry);
  transaction.commit();
  cursor->move_to(offset);
  exchange_.wake(*cursor);
  return {{"offset", offset}};
}

json::Object Operations::delete_cursor(const json::Object& request, store::AuditEntry& entry, Now now) {
  Cursor* cursor = find_cursor(request);
  if (cursor != nullptr && cursor->is_group() && cursor->idle_since_unix_ms == 0) {
    // Without its cursor, the group's work would be lost without a word until a worker next subscribed.
    throw wire::Refusal(
        wire::code::kInvalidRequest,
        "a principal still has this group's grant: remove that first, or move the cursor to latest");
  }
  entry.detail = cursor != nullptr ? describe(*cursor).dump() : "there was none";
  store::Transaction transaction(store_.database);
  if (cursor != nullptr) exchange_.erase(transaction, *cursor, now);
  store_.audit.add(entry);
  transaction.commit();
  return {{"deleted", cursor != nullptr}};
}

}  // namespace pssp::persistence
