#include "cli/admin.h"

#include <algorithm>
#include <array>
#include <thread>

#include "cli/arguments.h"
#include "cli/report.h"
#include "client/request_frames.h"
#include "common/base/text.h"

namespace pssp::cli {
namespace {

constexpr uint64_t kMaxPageItems = 1000;

// As the flags of `provision` write them.
std::string grants_cell(const json::Object& principal, const json::Value&) {
  json::Array grants;
  for (const json::Value& value : principal.array("deliveryGrants")) {
    const json::Object& grant = as_object(value);
    const std::optional<std::string> group = grant.optional_string("shareGroup");
    grants.emplace_back(group ? concat(*group, '=', grant.string("filter")) : grant.string("filter"));
  }
  return cell_text(grants);
}

std::string backlog_cell(const json::Object& cursor, const json::Value& backlog) {
  return concat(cursor.boolean_or("backlogExact", true) ? "" : "~", cell_text(backlog));
}

std::string holder_cell(const json::Object&, const json::Value& value) {
  const json::Object& holder = as_object(value);
  return printable(concat(holder.string("workerID"), " (", holder.string("clientId"), ", connection ",
                          holder.string("connectionId"), ")"));
}

constexpr auto kPrincipalColumns = std::to_array<Column>({
    {"CLIENT", "clientId"},
    {"USERNAME", "username"},
    {"KIND", "kind"},
    {"CREATED", "createdAt", time_cell},
    {"PUBLISH", "publishTopics"},
    {"SUBSCRIBE", "subscribeTopics"},
    {"GRANTS", "deliveryGrants", grants_cell},
});

constexpr auto kConnectionColumns = std::to_array<Column>({
    {"CONNECTION", "connectionId"},
    {"CLIENT", "clientId"},
    {"ADDRESS", "address"},
    {"SECURITY", "security"},
    {"CORE", "core"},
    {"AGE", "connectedAt", age_cell},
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
});

json::Object without_empty(std::initializer_list<std::pair<const char*, std::string>> filters) {
  json::Object members;
  for (const auto& [name, value] : filters) {
    if (!value.empty()) members.set(name, value);
  }
  return members;
}

}  // namespace

json::Object Admin::call(std::string_view op, const json::Object& members) {
  return json::parse_object(broker_.request(op, members.dump()));
}

json::Object Admin::fetch(std::string_view op, json::Object members, const Paging& paging) {
  const uint64_t limit = paging.limit == 0 ? UINT64_MAX : paging.limit;
  json::Object result;
  json::Array items;
  std::string after = paging.after;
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

void Admin::principals(const Paging& paging) {
  print_items(fetch("listPrincipals", {}, paging), kPrincipalColumns);
}

void Admin::connections(const Paging& paging, const std::string& client_id) {
  print_items(fetch("listConnections", without_empty({{"clientId", client_id}}), paging), kConnectionColumns);
}

void Admin::cursors(const Paging& paging, const std::string& client_id, const std::string& group) {
  print_items(fetch("listCursors", without_empty({{"clientId", client_id}, {"shareGroup", group}}), paging),
              kCursorColumns);
}

void Admin::audit(const Paging& paging) {
  print_items(fetch("listAudit", {}, paging), kAuditColumns);
}

void Admin::trace(const Paging& paging, const std::string& topic, uint64_t sequence) {
  const json::Object result = fetch("trace", {{"topic", topic}, {"sequence", sequence}}, paging);
  std::string summary =
      concat(topic, " #", sequence, result.boolean("retained") ? " is retained" : " is no longer retained");
  if (const auto offset = result.optional_integer("offset")) summary += concat(", offset ", *offset);
  if (const auto stored = result.optional_integer("storedAt"))
    summary += ", stored " + console::format_time(*stored);
  print_result(result, summary);
  if (!as_json_) print_items(result, kTraceColumns);
}

void Admin::delete_principal(const std::string& client_id) {
  print_done({{"deleted", broker_.delete_principal(client_id)}}, "deleted", "Deleted",
             "principal " + client_id);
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
  const json::Object started = call("startBackup", without_empty({{"name", name}}));
  const std::string& file = started.string("file");
  if (!wait) {
    print_result(started, "Started the backup " + file);
    return;
  }
  constexpr std::chrono::milliseconds kLongestPause{1000};
  uint64_t shown_percent = UINT64_MAX;
  for (std::chrono::milliseconds pause{25};; pause = std::min(2 * pause, kLongestPause)) {
    std::this_thread::sleep_for(pause);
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
