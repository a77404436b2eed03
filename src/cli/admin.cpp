#include "cli/admin.h"

#include <algorithm>
#include <array>
#include <thread>

#include "cli/arguments.h"
#include "cli/principal_text.h"
#include "cli/report.h"
#include "client/management_json.h"
#include "client/request_frames.h"
#include "common/base/text.h"

namespace pssp::cli {
namespace {

constexpr uint64_t kMaxPageItems = 1000;

std::string grants_cell(const json::Object& principal, const json::Value&) {
  return describe_grants(client::read_grants(principal.array("deliveryGrants")));
}

std::string backlog_cell(const json::Object& cursor, const json::Value& backlog) {
  return concat(cursor.boolean_or("backlogExact", true) ? "" : "~", cell_text(backlog));
}

std::string holder_cell(const json::Object&, const json::Value& value) {
  const json::Object& holder = as_object(value);
  return printable(concat(holder.string("workerID"), " (", holder.string("clientId"), ", connection ",
                          holder.string("connectionId"), ")"));
}

std::string reason_cell(const json::Object& letter, const json::Value& reason) {
  return concat(cell_text(reason), letter.boolean_or("expired", false) ? " (expired)" : "");
}

std::string letter_cell(const json::Object&, const json::Value& value) {
  const json::Object& letter = as_object(value);
  const std::string detail = letter.optional_string("detail").value_or("");
  return printable(
      concat(letter.integer("id"), " (", letter.string("reason"), detail.empty() ? "" : ": ", detail, ")"));
}

constexpr auto kPrincipalColumns = std::to_array<Column>({
    {"CLIENT", "clientId"},
    {"USERNAME", "username"},
    {"KIND", "kind"},
    {"CREATED", "createdAt", time_cell},
    {"PUBLISH", "publishTopics"},
    {"SUBSCRIBE", "subscribeTopics"},
    {"GRANTS", "deliveryGrants", grants_cell},
    {"EXPIRES", "expiresAt", time_cell},
});

constexpr auto kConnectionColumns = std::to_array<Column>({
    {"CONNECTION", "connectionId"},
    {"CLIENT", "clientId"},
    {"ADDRESS", "address"},
    {"SECURITY", "security"},
    {"CORE", "core"},
    {"AGE", "connectedAt", age_cell},
    {"PROTOCOL", "protocol"},
    {"IDENTIFIER", "clientIdentifier"},
});

constexpr auto kCursorColumns = std::to_array<Column>({
    {"CURSOR", "cursorId"},
    {"FILTER", "filter"},
    {"GROUP", "shareGroup"},
    {"CLIENT", "clientId"},
    {"WORKER", "workerID"},
    {"MEMBERS", "members"},
    {"INFLIGHT", "inflight"},
    {"BACKLOG", "backlog", backlog_cell},
    {"OLDEST", "oldestUnackedAt", age_cell},
    {"GAP", "gapMessages"},
});

constexpr auto kAuditColumns = std::to_array<Column>({
    {"TIME", "at", time_cell},
    {"ACTOR", "actor"},
    {"ACTION", "action"},
    {"TARGET", "target"},
    {"OUTCOME", "outcome"},
    {"DETAIL", "detail"},
});

constexpr auto kTraceColumns = std::to_array<Column>({
    {"CURSOR", "cursorId"},
    {"FILTER", "filter"},
    {"GROUP", "shareGroup"},
    {"CLIENT", "clientId"},
    {"WORKER", "workerID"},
    {"STATE", "state"},
    {"ATTEMPT", "attempt"},
    {"AT", "inflightAt", holder_cell},
    {"LETTER", "deadLetter", letter_cell},
});

constexpr auto kTopicColumns = std::to_array<Column>({
    {"TOPIC", "topic"},
    {"MESSAGES", "messages"},
    {"BYTES", "bytes", bytes_cell},
    {"FIRST", "firstAt", time_cell},
    {"LAST", "lastAt", time_cell},
});

constexpr auto kDeadLetterColumns = std::to_array<Column>({
    {"LETTER", "id"},
    {"GROUP", "shareGroup"},
    {"TOPIC", "topic"},
    {"SEQUENCE", "sequence"},
    {"BYTES", "bytes", bytes_cell},
    {"ATTEMPTS", "attempts"},
    {"AGE", "diedAt", age_cell},
    {"REASON", "reason", reason_cell},
    {"DETAIL", "detail"},
});

// The pauses between two questions about work that takes a while.
class Polling {
 public:
  void pause() {
    std::this_thread::sleep_for(pause_);
    pause_ = std::min(2 * pause_, std::chrono::milliseconds(1000));
  }

 private:
  std::chrono::milliseconds pause_{25};
};

}  // namespace

json::Object Admin::call(std::string_view op, const json::Object& members) {
  return json::parse_object(broker_.request(op, members.dump()));
}

json::Object Admin::fetch(std::string_view op, const Listing& listing) {
  const uint64_t limit = listing.limit == 0 ? UINT64_MAX : listing.limit;
  json::Object members = listing.filters;
  json::Object result;
  json::Array items;
  std::string after = listing.after;
  do {
    if (!after.empty()) members.set("after", after);
    const json::Object page = call(op, members.set("limit", std::min(limit - items.size(), kMaxPageItems)));
    for (const auto& [name, value] : page.members()) {
      if (name != "items" && name != "next" && !result.has(name)) result.set(name, value);
    }
    items.insert(items.end(), page.array("items").begin(), page.array("items").end());
    after = page.optional_string("next").value_or("");
  } while (!after.empty() && items.size() < limit);
  if (!after.empty()) say(concat("there may be more: continue with --after ", printable(after)));
  return result.set("items", std::move(items));
}

void Admin::print_items(const json::Object& result, std::span<const Column> columns) const {
  if (as_json_) {
    console::print(json::Value(result.array("items")).dump());
  } else {
    console::print_table(make_table(columns, result.array("items")));
  }
}

void Admin::print_result(const json::Object& result, std::string_view text) const {
  console::print(as_json_ ? result.dump() : printable(text));
}

void Admin::print_done(const json::Object& result, std::string_view member, std::string_view verb,
                       std::string_view subject) const {
  print_result(result, result.boolean(member) ? concat(verb, ' ', subject) : concat("There is no ", subject));
}

void Admin::show(const std::string& client_id) {
  const json::Object principal = json::parse_object(broker_.get_principal(client_id));
  if (as_json_) {
    console::print(principal.dump());
    return;
  }
  console::print(
      console::join(console::format_fields(describe_principal(principal), console::output_width()), "\n"));
  const auto print_part = [&](const char* member, const char* count_member, std::span<const Column> columns) {
    const json::Array& items = principal.array(member);
    if (items.empty()) return;
    console::print("");
    console::print_table(make_table(columns, items));
    const uint64_t count = principal.integer(count_member);
    if (count > items.size()) console::print(concat("and ", count - items.size(), " more"));
  };
  print_part("connections", "connectionCount", kConnectionColumns);
  print_part("cursors", "cursorCount", kCursorColumns);
}

void Admin::principals(const Listing& listing) {
  print_items(fetch("listPrincipals", listing), kPrincipalColumns);
}

void Admin::connections(const Listing& listing) {
  print_items(fetch("listConnections", listing), kConnectionColumns);
}

void Admin::cursors(const Listing& listing) {
  print_items(fetch("listCursors", listing), kCursorColumns);
}

void Admin::topics(const Listing& listing) {
  print_items(fetch("listTopics", listing), kTopicColumns);
}

void Admin::dead_letters(const Listing& listing) {
  print_items(fetch("listDeadLetters", listing), kDeadLetterColumns);
}

void Admin::audit(const Listing& listing) {
  print_items(fetch("listAudit", listing), kAuditColumns);
}

void Admin::trace(Listing listing, const std::string& topic, uint64_t sequence) {
  listing.filters = {{"topic", topic}, {"sequence", sequence}};
  const json::Object result = fetch("trace", listing);
  std::string summary = concat(topic, " #", sequence,
                               result.boolean("retained") ? " is in the log" : " is no longer in the log");
  if (const auto offset = result.optional_integer("offset")) summary += concat(", offset ", *offset);
  if (const auto stored = result.optional_integer("storedAt"))
    summary += ", stored " + console::format_time(*stored);
  print_result(result, summary);
  if (!as_json_) print_items(result, kTraceColumns);
}

void Admin::update_grants(const std::string& client_id, const GrantChanges& changes) {
  if (changes.add.empty() && changes.remove.empty())
    throw Failure("name a grant, with --broadcast or --shared");
  const json::Object result = call("updateGrants", {{"clientId", client_id},
                                                    {"add", client::grants_to_json(changes.add)},
                                                    {"remove", client::grants_to_json(changes.remove)}});
  if (as_json_) {
    console::print(result.dump());
    return;
  }
  const UpdatedGrants updated = client::read_updated_grants(result);
  if (!changes.remove.empty() && !updated.removed) say("it had no such grant");
  for (const std::string& line : describe_removed(updated.removed.value_or(Removed{}), "Removed"))
    console::print(line);
  console::print(concat("Grants of ", printable(client_id), ": ", describe_grants(updated.delivery_grants)));
}

void Admin::delete_principal(const std::string& client_id) {
  print_done({{"deleted", broker_.delete_principal(client_id)}}, "deleted", "Deleted",
             "principal " + client_id);
}

void Admin::erase_principal(const std::string& client_id) {
  const json::Object result = call("deletePrincipal", {{"clientId", client_id}, {"eraseMessages", true}});
  print_done(result, "deleted", "Deleted", "principal " + client_id);
  if (as_json_ || !result.boolean("deleted")) return;
  console::print(concat("Erasure ", result.integer("erasureId"),
                        " has its presence and these topics: ", cell_text(result.array("erasedTopics"))));
  if (const json::Array& shared = result.array("sharedTopics"); !shared.empty())
    console::print("Not erased, since another principal has them too: " + cell_text(shared));
}

void Admin::erase(const std::string& filter, std::optional<uint64_t> before_unix_ms, bool wait) {
  const uint64_t erasure_id = broker_.erase_messages(filter, before_unix_ms);
  const std::string text = concat("Erasure ", erasure_id, ": no client can get those messages any more");
  if (wait) {
    say(text);
    erase_status(erasure_id, wait);
  } else {
    print_result({{"erasureId", erasure_id}}, text);
  }
}

void Admin::erase_status(uint64_t erasure_id, bool wait) {
  json::Object status =
      call("eraseStatus", erasure_id == 0 ? json::Object() : json::Object{{"erasureId", erasure_id}});
  erasure_id = status.integer("erasureId");
  for (Polling polling; wait && status.string("state") != "done";) {
    polling.pause();
    status = call("eraseStatus", {{"erasureId", erasure_id}});
  }
  print_result(status, concat("Erasure ", erasure_id,
                              status.string("state") == "done"
                                  ? " is done: the bytes are in none of the broker's files"
                                  : " is running: the bytes may still be in the broker's files"));
}

void Admin::retry_dead_letters(const std::string& group, const LetterIds& letter_ids) {
  const auto [retried, expired, withheld] = broker_.retry_dead_letters(group, letter_ids);
  print_result(
      {{"retried", retried}, {"expired", expired}, {"withheld", withheld}},
      concat("Retried ", count_of(retried, "dead letter"),
             expired > 0 ? concat(", and left ", expired, " that had expired") : "",
             withheld > 0 ? concat(". Left ", withheld,
                                   " until a worker is connected whose grant's notBefore is early enough")
                          : ""));
}

void Admin::drop_dead_letters(const std::string& group, const LetterIds& letter_ids) {
  const uint64_t dropped = broker_.drop_dead_letters(group, letter_ids);
  print_result({{"dropped", dropped}}, "Dropped " + count_of(dropped, "dead letter"));
}

void Admin::close_connection(const std::string& connection_id) {
  print_done(call("closeConnection", {{"connectionId", connection_id}}), "closed", "Closed",
             "connection " + connection_id);
}

void Admin::move_cursor(uint64_t cursor_id, const std::string& position) {
  const json::Object result =
      call("moveCursor", {{"cursorId", cursor_id}, {"to", client::position_value(parse_position(position))}});
  print_result(result, concat("Moved cursor ", cursor_id, " to offset ", result.integer("offset")));
}

void Admin::delete_cursor(uint64_t cursor_id) {
  print_done(call("deleteCursor", {{"cursorId", cursor_id}}), "deleted", "Deleted",
             concat("cursor ", cursor_id));
}

void Admin::backup(const std::string& name, bool wait) {
  const json::Object started =
      call("startBackup", name.empty() ? json::Object() : json::Object{{"name", name}});
  const std::string& file = started.string("file");
  if (!wait) {
    print_result(started, "Started the backup " + file);
    return;
  }
  uint64_t shown_percent = UINT64_MAX;
  for (Polling polling;;) {
    polling.pause();
    const json::Object status = call("backupStatus");
    const std::string& state = status.string("state");
    if (state == "failed") {
      throw Failure(concat("the backup failed: ",
                           printable(status.optional_string("error").value_or("no reason given"))));
    }
    if (state == "idle" || status.optional_string("file").value_or(file) != file) {
      throw Failure(concat("the broker has restarted or begun another backup; check whether ",
                           printable(file), " exists"));
    }
    const uint64_t done = status.integer("pagesDone");
    const uint64_t total = status.integer("pagesTotal");
    const uint64_t percent = total == 0 ? 0 : 100 * done / total;
    if (percent != shown_percent) say(concat("backup ", percent, "% (", done, " of ", total, " pages)"));
    shown_percent = percent;
    if (state == "done") {
      print_result(status, "Backed up to " + file);
      return;
    }
  }
}

}  // namespace pssp::cli
