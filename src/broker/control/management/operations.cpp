#include "broker/control/management/operations.h"

#include <algorithm>
#include <array>

#include "broker/control/management/allow_list.h"
#include "broker/control/management/wake_operations.h"
#include "common/base/text.h"
#include "common/wire/requests.h"
#include "common/wire/topic.h"

namespace pssp::management {
namespace {

using namespace messages;

constexpr size_t kDefaultPageItems = 100;
constexpr size_t kMaxPageItems = 1000;

// The readers check shape alone. JSON of the wrong shape makes them throw json::Error.

template <typename T>
std::vector<T> without_repeats(std::vector<T> items) {
  std::vector<T> distinct;
  for (T& item : items) {
    if (std::find(distinct.begin(), distinct.end(), item) == distinct.end())
      distinct.push_back(std::move(item));
  }
  return distinct;
}

auth::Grant read_grant(const json::Value& value) {
  const json::Object* entry = value.if_object();
  if (entry == nullptr) throw json::Error("deliveryGrants must hold only objects");
  entry->allow_only({"filter", "mode", "shareGroup"});
  auth::Grant grant{entry->string("filter"), wire::read_optional_name(*entry, "shareGroup")};
  if (entry->string("mode") != (grant.is_shared() ? "shared" : "broadcast")) {
    throw json::Error(R"(a grant's mode must be "shared" with a shareGroup, or "broadcast" without one)");
  }
  return grant;
}

auth::PrincipalSpec read_spec(const json::Object& request) {
  const std::optional<auth::Kind> kind = auth::parse_kind(request.string("kind"));
  if (!kind) throw json::Error(R"(kind must be "device", "worker" or "service")");
  auth::PrincipalSpec spec{.client_id = request.string("clientId"),
                           .username = request.string("username"),
                           .kind = *kind,
                           .publish_filters = request.strings("publishTopics"),
                           .subscribe_filters = request.strings("subscribeTopics")};
  if (request.has("deliveryGrants")) {
    for (const json::Value& entry : request.array("deliveryGrants")) spec.grants.push_back(read_grant(entry));
  } else {
    spec.grants = auth::broadcast_grants(spec.subscribe_filters);
  }
  return spec;
}

Action read_provision(const json::Object& request) {
  request.allow_only({"id", "op", "clientId", "username", "kind", "publishTopics", "subscribeTopics",
                      "deliveryGrants", "keepPassword", "ifExists"});
  const std::string if_exists = request.optional_string("ifExists").value_or("replace");
  if (if_exists != "replace" && if_exists != "fail")
    throw json::Error(R"(ifExists must be "replace" or "fail")");
  const bool keep_password = request.boolean_or("keepPassword", false);
  auth::PrincipalSpec spec = read_spec(request);
  if (auto refusal = spec.validate()) return std::move(*refusal);
  spec.publish_filters = without_repeats(std::move(spec.publish_filters));
  spec.subscribe_filters = without_repeats(std::move(spec.subscribe_filters));
  spec.grants = without_repeats(std::move(spec.grants));
  return Provision{
      .spec = std::move(spec), .keep_password = keep_password, .fail_if_exists = if_exists == "fail"};
}

Action read_delete(const json::Object& request) {
  request.allow_only({"id", "op", "clientId"});
  return DeletePrincipal{wire::read_name(request, "clientId")};
}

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

template <typename List>
Action read_plain_list(const json::Object& request) {
  request.allow_only({"id", "op", "limit", "after"});
  return List{read_page(request)};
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

constexpr std::array<OperationEntry, 16> kOperations = {{
    {Provision::kInfo, read_provision},
    {DeletePrincipal::kInfo, read_delete},
    {ListPrincipals::kInfo, read_plain_list<ListPrincipals>},
    {ListConnections::kInfo, read_list_connections},
    {ListCursors::kInfo, read_list_cursors},
    {ListAudit::kInfo, read_plain_list<ListAudit>},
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
}};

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

std::optional<wire::Error> check_allowed(const config::Service& service, const OperationInfo& info,
                                         const ManagementRequest& request) {
  if (auto error = check_permission(service, info.permission)) return error;
  if (const auto* provision = std::get_if<Provision>(&request))
    return check_requested(service, provision->spec);
  if (const auto* deletion = std::get_if<DeletePrincipal>(&request)) {
    return check_client_id(service, deletion->client_id);
  }
  return std::nullopt;
}

}  // namespace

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
