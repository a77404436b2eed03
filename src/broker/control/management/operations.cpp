#include "broker/control/management/operations.h"

#include <algorithm>
#include <array>

#include "broker/control/management/allow_list.h"
#include "common/base/text.h"
#include "common/wire/requests.h"
#include "common/wire/topic.h"

namespace pssp::management {
namespace {

constexpr size_t kDefaultPageItems = 100;
constexpr size_t kMaxPageItems = 1000;

// The readers check shape alone, and throw a json::Error or a wire::Refusal.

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
  spec.validate();
  spec.publish_filters = without_repeats(std::move(spec.publish_filters));
  spec.subscribe_filters = without_repeats(std::move(spec.subscribe_filters));
  spec.grants = without_repeats(std::move(spec.grants));
  return spec;
}

Action read_provision(const json::Object& request) {
  request.allow_only({"id", "op", "clientId", "username", "kind", "publishTopics", "subscribeTopics",
                      "deliveryGrants", "keepPassword", "ifExists"});
  const std::string if_exists = request.optional_string("ifExists").value_or("replace");
  if (if_exists != "replace" && if_exists != "fail")
    throw json::Error(R"(ifExists must be "replace" or "fail")");
  const bool keep_password = request.boolean_or("keepPassword", false);
  return ProvisionPrincipal{read_spec(request), keep_password, if_exists == "fail"};
}

Action read_delete(const json::Object& request) {
  request.allow_only({"id", "op", "clientId"});
  return DeletePrincipal{wire::read_name(request, "clientId")};
}

// Returns the limit.
size_t read_page(const json::Object& request) {
  request.optional_string("after");
  return request.optional_integer("limit", 1, kMaxPageItems).value_or(kDefaultPageItems);
}

uint64_t read_connection_id(const json::Object& request, std::string_view member) {
  const std::optional<uint64_t> id = parse_unsigned(request.string(member));
  if (!id) throw json::Error(concat(member, " must be a value that listConnections returned"));
  return *id;
}

Action read_list_connections(const json::Object& request) {
  request.allow_only({"id", "op", "clientId", "limit", "after"});
  const uint64_t after = request.has("after") ? read_connection_id(request, "after") : 0;
  const size_t limit = read_page(request);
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

Action read_plain_list(const json::Object& request) {
  request.allow_only({"id", "op", "limit", "after"});
  read_page(request);
  return Forward{request};
}

Action read_list_cursors(const json::Object& request) {
  request.allow_only({"id", "op", "clientId", "shareGroup", "limit", "after"});
  wire::read_optional_name(request, "clientId");
  wire::read_optional_name(request, "shareGroup");
  read_page(request);
  return Forward{request};
}

Action read_trace(const json::Object& request) {
  request.allow_only({"id", "op", "topic", "sequence", "limit", "after"});
  request.integer("sequence", 1);
  read_page(request);
  if (!wire::is_valid_topic(request.string("topic"))) {
    throw wire::Refusal(wire::code::kInvalidTopic, concat("a topic is ", wire::kTopicRule));
  }
  return Forward{request};
}

Action read_backup_status(const json::Object& request) {
  request.allow_only({"id", "op"});
  return Forward{request};
}

Action read_move_cursor(const json::Object& request) {
  request.allow_only({"id", "op", "cursorId", "to"});
  request.integer("cursorId");
  if (wire::read_position(request, "to").kind == wire::Position::Kind::resume) {
    throw json::Error(R"(to must be "latest", "earliest", {"offset": n} or {"time": milliseconds})");
  }
  return Forward{request};
}

Action read_delete_cursor(const json::Object& request) {
  request.allow_only({"id", "op", "cursorId"});
  request.integer("cursorId");
  return Forward{request};
}

Action read_start_backup(const json::Object& request) {
  request.allow_only({"id", "op", "name"});
  request.optional_string("name");
  return Forward{request};
}

// The values of the next three are the push outbox's to judge.

Action read_claim_wakes(const json::Object& request) {
  request.allow_only({"id", "op", "brokerId", "limit", "waitMs"});
  return Forward{.request = request, .waits_for_work = true};
}

Action read_revalidate_wakes(const json::Object& request) {
  request.allow_only({"id", "op", "claimId", "wakeIds"});
  return Forward{request};
}

Action read_finish_wakes(const json::Object& request) {
  request.allow_only({"id", "op", "claimId", "results"});
  return Forward{request};
}

struct OperationEntry {
  std::string_view name;
  std::string_view permission;
  Action (*read)(const json::Object& request);
  std::string_view target_member;
};

namespace permission = config::permission;

constexpr std::array<OperationEntry, 16> kOperations = {{
    {"provisionPrincipal", permission::kProvision, read_provision, "clientId"},
    {"deletePrincipal", permission::kDelete, read_delete, "clientId"},
    {"listPrincipals", permission::kInspect, read_plain_list, ""},
    {"listConnections", permission::kInspect, read_list_connections, "clientId"},
    {"listCursors", permission::kInspect, read_list_cursors, "clientId"},
    {"listAudit", permission::kInspect, read_plain_list, ""},
    {"trace", permission::kInspect, read_trace, "topic"},
    {"stats", permission::kInspect, read_stats, ""},
    {"backupStatus", permission::kInspect, read_backup_status, ""},
    {"closeConnection", permission::kOperate, read_close_connection, "connectionId"},
    {"moveCursor", permission::kOperate, read_move_cursor, "cursorId"},
    {"deleteCursor", permission::kOperate, read_delete_cursor, "cursorId"},
    {"startBackup", permission::kOperate, read_start_backup, "name"},
    {"claimWakes", permission::kPushDeliver, read_claim_wakes, ""},
    {"revalidateWakes", permission::kPushDeliver, read_revalidate_wakes, ""},
    {"finishWakes", permission::kPushDeliver, read_finish_wakes, ""},
}};

std::string audit_text(const json::Object& request, std::string_view member) {
  const json::Value* value = member.empty() ? nullptr : request.find(member);
  if (value == nullptr) return {};
  const std::string* text = value->if_string();
  return printable(text != nullptr ? *text : value->dump(), wire::kMaxNameBytes);
}

const OperationEntry& find_operation(const std::string& name) {
  for (const OperationEntry& entry : kOperations) {
    if (entry.name == name) return entry;
  }
  throw wire::Refusal(wire::code::kUnknownOperation,
                      concat("there is no management operation \"", printable(name, 64), '"'));
}

std::optional<wire::Error> check_allowed(const config::Service& service, const OperationEntry& entry,
                                         const Action& action) {
  if (auto error = check_permission(service, entry.permission)) return error;
  if (const auto* provision = std::get_if<ProvisionPrincipal>(&action)) {
    return check_requested(service, provision->spec);
  }
  if (const auto* deletion = std::get_if<DeletePrincipal>(&action)) {
    return check_client_id(service, deletion->client_id);
  }
  return std::nullopt;
}

}  // namespace

Decision decide(const config::Service& service, const json::Object& request) {
  Decision decision{.operation = audit_text(request, "op")};
  try {
    const OperationEntry& entry = find_operation(request.string("op"));
    decision.target = audit_text(request, entry.target_member);
    decision.action = entry.read(request);
    if (auto error = check_allowed(service, entry, decision.action)) decision.action = std::move(*error);
  } catch (const json::Error& error) {
    decision.action = wire::make_error(wire::code::kInvalidRequest, error.what());
  } catch (const wire::Refusal& refusal) {
    decision.action = refusal.error();
  }
  return decision;
}

}  // namespace pssp::management
