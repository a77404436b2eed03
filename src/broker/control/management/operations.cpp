#include "broker/control/management/operations.h"

#include <algorithm>
#include <array>
#include <set>

#include "broker/control/management/allow_list.h"
#include "broker/control/management/principal_operations.h"
#include "broker/control/management/wake_operations.h"
#include "common/base/overloaded.h"
#include "common/base/text.h"
#include "common/wire/requests.h"
#include "common/wire/topic.h"

namespace pssp::management {
namespace {

using namespace messages;

constexpr size_t kDefaultPageItems = 100;
constexpr size_t kMaxPageItems = 1000;

// The readers check shape alone. JSON of the wrong shape makes them throw json::Error.

Page read_page(const json::Object& request) {
  return {request.optional_string("after"),
          request.optional_integer("limit", 1, kMaxPageItems).value_or(kDefaultPageItems)};
}

uint64_t read_connection_id(const json::Object& request, std::string_view member) {
  const std::optional<uint64_t> id = parse_unsigned(request.string(member));
  if (!id) throw json::Error(concat(member, " must be a value that listConnections returned"));
  return *id;
}

Action read_list_connections(const json::Object& request) {
  request.allow_only({"id", "op", "clientId", "limit", "after"});
  const uint64_t after = request.has("after") ? read_connection_id(request, "after") : 0;
  const size_t limit = read_page(request).limit;
  return ListConnections{wire::read_optional_name(request, "clientId"), after, limit};
}

Action read_close_connection(const json::Object& request) {
  request.allow_only({"id", "op", "connectionId"});
  return CloseConnection{read_connection_id(request, "connectionId")};
}

Action read_stats(const json::Object& request) {
  request.allow_only({"id", "op"});
  return Stats{};
}

std::optional<std::string> read_pattern(const json::Object& request, std::string_view member) {
  std::optional<std::string> pattern = request.optional_string(member);
  if (pattern && (pattern->size() > wire::kMaxTopicBytes || has_control_character(*pattern))) {
    throw json::Error(
        concat(member, " may have ", wire::kMaxTopicBytes, " bytes, without control characters"));
  }
  return pattern;
}

Action read_list_principals(const json::Object& request) {
  request.allow_only({"id", "op", "clientId", "kind", "shareGroup", "limit", "after"});
  ListPrincipals list{read_page(request)};
  list.client_id_pattern = read_pattern(request, "clientId").value_or("*");
  list.share_group = wire::read_optional_name(request, "shareGroup");
  if (request.has("kind")) {
    list.kind = auth::parse_kind(request.string("kind"));
    if (!list.kind) throw json::Error(R"(kind must be "device", "worker", "service" or "administrator")");
  }
  return list;
}

Action read_list_audit(const json::Object& request) {
  request.allow_only(
      {"id", "op", "actor", "action", "target", "outcome", "since", "before", "limit", "after"});
  ListAudit list{read_page(request)};
  list.actor = read_pattern(request, "actor");
  list.action = read_pattern(request, "action");
  list.target = read_pattern(request, "target");
  list.outcome = read_pattern(request, "outcome");
  list.since_unix_ms = read_time(request, "since").value_or(0);
  list.before_unix_ms = read_time(request, "before").value_or(UINT64_MAX);
  return list;
}

wire::Error bad_filter_error() {
  return wire::make_error(wire::code::kInvalidFilter, concat("a filter is ", wire::kFilterRule));
}

Action read_list_topics(const json::Object& request) {
  request.allow_only({"id", "op", "filter", "limit", "after"});
  ListTopics list{.page = read_page(request)};
  list.filter = request.optional_string("filter").value_or("");
  if (request.has("filter") && !wire::is_valid_filter(list.filter)) return bad_filter_error();
  return list;
}

Action read_erase_messages(const json::Object& request) {
  request.allow_only({"id", "op", "filter", "before"});
  EraseMessages erase{.before_unix_ms = read_time(request, "before")};
  erase.filter = request.string("filter");
  if (!wire::is_valid_filter(erase.filter)) return bad_filter_error();
  return erase;
}

Action read_erase_status(const json::Object& request) {
  request.allow_only({"id", "op", "erasureId"});
  return EraseStatus{request.optional_integer("erasureId", 1)};
}

Action read_list_dead_letters(const json::Object& request) {
  request.allow_only({"id", "op", "shareGroup", "limit", "after"});
  ListDeadLetters list{.page = read_page(request)};
  list.share_group = wire::read_optional_name(request, "shareGroup");
  return list;
}

template <typename Request>
Action read_chosen_letters(const json::Object& request) {
  request.allow_only({"id", "op", "shareGroup", "ids"});
  Request chosen;
  chosen.share_group = wire::read_name(request, "shareGroup");
  if (!request.has("ids")) return chosen;
  const json::Array& values = request.array("ids");
  std::set<uint64_t> ids;
  for (const json::Value& value : values) {
    const int64_t* id = value.if_integer();
    if (id == nullptr || *id < 1) throw json::Error("ids must hold only IDs that listDeadLetters returned");
    ids.insert(*id);
  }
  // An empty list could be taken for "all".
  if (values.empty() || values.size() > kMaxPageItems) {
    throw json::Error(
        concat("ids must have 1 to ", kMaxPageItems, " entries; leave it out to take every letter"));
  }
  chosen.ids.emplace(ids.begin(), ids.end());
  return chosen;
}

Action read_list_cursors(const json::Object& request) {
  request.allow_only({"id", "op", "clientId", "shareGroup", "limit", "after"});
  return ListCursors{wire::read_optional_name(request, "clientId"),
                     wire::read_optional_name(request, "shareGroup"), read_page(request)};
}

Action read_trace(const json::Object& request) {
  request.allow_only({"id", "op", "topic", "sequence", "limit", "after"});
  Trace trace{.sequence = request.integer("sequence", 1), .page = read_page(request)};
  trace.topic = request.string("topic");
  if (!wire::is_valid_topic(trace.topic)) {
    return wire::make_error(wire::code::kInvalidTopic, concat("a topic is ", wire::kTopicRule));
  }
  return trace;
}

Action read_backup_status(const json::Object& request) {
  request.allow_only({"id", "op"});
  return BackupStatus{};
}

Action read_move_cursor(const json::Object& request) {
  request.allow_only({"id", "op", "cursorId", "to"});
  const MoveCursor move{request.integer("cursorId"), wire::read_position(request, "to")};
  if (move.to.kind == wire::Position::Kind::resume) {
    throw json::Error(R"(to must be "latest", "earliest", {"offset": n} or {"time": milliseconds})");
  }
  return move;
}

Action read_delete_cursor(const json::Object& request) {
  request.allow_only({"id", "op", "cursorId"});
  return DeleteCursor{request.integer("cursorId")};
}

Action read_start_backup(const json::Object& request) {
  request.allow_only({"id", "op", "name"});
  return StartBackup{request.optional_string("name")};
}

struct OperationEntry {
  OperationInfo info;
  Action (*read)(const json::Object& request);
};

constexpr auto kOperations = std::to_array<OperationEntry>({
    {Provision::kInfo, read_provision},
    {RotatePassword::kInfo, read_rotate_password},
    {UpdateGrants::kInfo, read_update_grants},
    {DeletePrincipal::kInfo, read_delete},
    {GetPrincipal::kInfo, read_get_principal},
    {ListPrincipals::kInfo, read_list_principals},
    {ListConnections::kInfo, read_list_connections},
    {ListCursors::kInfo, read_list_cursors},
    {ListAudit::kInfo, read_list_audit},
    {ListTopics::kInfo, read_list_topics},
    {EraseMessages::kInfo, read_erase_messages},
    {EraseStatus::kInfo, read_erase_status},
    {ListDeadLetters::kInfo, read_list_dead_letters},
    {RetryDeadLetters::kInfo, read_chosen_letters<RetryDeadLetters>},
    {DropDeadLetters::kInfo, read_chosen_letters<DropDeadLetters>},
    {Trace::kInfo, read_trace},
    {Stats::kInfo, read_stats},
    {BackupStatus::kInfo, read_backup_status},
    {CloseConnection::kInfo, read_close_connection},
    {MoveCursor::kInfo, read_move_cursor},
    {DeleteCursor::kInfo, read_delete_cursor},
    {StartBackup::kInfo, read_start_backup},
    {ClaimWakes::kInfo, read_claim_wakes},
    {RevalidateWakes::kInfo, read_revalidate_wakes},
    {FinishWakes::kInfo, read_finish_wakes},
});

std::string audit_text(const json::Object& request, std::string_view member) {
  const json::Value* value = member.empty() ? nullptr : request.find(member);
  if (value == nullptr) return {};
  const std::string* text = value->if_string();
  return printable(text != nullptr ? *text : value->dump(), wire::kMaxNameBytes);
}

const OperationEntry* find_operation(std::string_view name) {
  for (const OperationEntry& entry : kOperations) {
    if (entry.info.name == name) return &entry;
  }
  return nullptr;
}

std::optional<wire::Error> check_update(const config::Service& service, const UpdateGrants& update) {
  if (auto error = check_client_id(service, update.client_id)) return error;
  for (const auth::Grant& grant : update.add) {
    if (auto error = check_grant(service, update.client_id, "add", grant)) return error;
  }
  for (const auth::Grant& grant : update.remove) {
    if (auto error = check_grant(service, update.client_id, "remove", grant)) return error;
  }
  return std::nullopt;
}

// What depends on a stored principal is checked later, on the persistence thread.
std::optional<wire::Error> check_allowed(const config::Service& service, const OperationInfo& info,
                                         const ManagementRequest& request) {
  namespace permission = config::permission;
  const auto* question = std::get_if<GetPrincipal>(&request);
  if (question != nullptr && !has_permission(service, permission::kInspect) &&
      (has_permission(service, permission::kProvision) || has_permission(service, permission::kDelete))) {
    return check_client_id(service, question->client_id);
  }
  if (auto error = check_permission(service, info.permission)) return error;

  using Refusal = std::optional<wire::Error>;
  return std::visit(
      Overloaded{[&](const Provision& provision) { return check_requested(service, provision.spec); },
                 [&](const RotatePassword& rotation) { return check_client_id(service, rotation.client_id); },
                 [&](const UpdateGrants& update) { return check_update(service, update); },
                 [&](const DeletePrincipal& deletion) {
                   if (auto error = check_client_id(service, deletion.client_id)) return error;
                   return deletion.erase_messages ? check_permission(service, permission::kErase) : Refusal();
                 },
                 [&](const StorageOperation& operation) {
                   const auto* erase = std::get_if<EraseMessages>(&operation);
                   return erase != nullptr ? check_erasable(service, erase->filter) : Refusal();
                 },
                 [](const auto& /*needs_only_its_permission*/) { return Refusal(); }},
      request);
}

}  // namespace

std::optional<uint64_t> read_time(const json::Object& object, std::string_view member) {
  constexpr uint64_t kSecondsIn2001 = 1'000'000'000;
  constexpr uint64_t kSecondsIn2286 = 10'000'000'000;
  const std::optional<uint64_t> time = object.optional_integer(member);
  if (time && *time >= kSecondsIn2001 && *time < kSecondsIn2286)
    throw json::Error(concat(member, " must be Unix milliseconds, but looks like seconds"));
  return time;
}

Decision decide(const config::Service& service, const json::Object& request) {
  Decision decision{.operation = audit_text(request, "op")};
  decision.action = wire::read_or_refuse<ManagementRequest>([&]() -> Action {
    const std::string& name = request.string("op");
    const OperationEntry* entry = find_operation(name);
    if (entry == nullptr) {
      return wire::make_error(wire::code::kUnknownOperation,
                              concat("there is no management operation \"", printable(name, 64), '"'));
    }
    decision.target = audit_text(request, entry->info.target_member);
    Action action = entry->read(request);
    if (const auto* parsed = std::get_if<ManagementRequest>(&action)) {
      if (auto error = check_allowed(service, entry->info, *parsed)) return std::move(*error);
    }
    return action;
  });
  return decision;
}

}  // namespace pssp::management
