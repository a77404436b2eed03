#include "broker/control/management/inspection.h"

#include <algorithm>

namespace pssp::control {
namespace {

json::Array describe_cores(const Sessions& sessions) {
  json::Array cores;
  for (const Sessions::CoreState& state : sessions.cores()) {
    cores.emplace_back(json::Object{{"core", cores.size()},
                                    {"connections", state.sessions},
                                    {"busyMicroseconds", state.stats.busy_microseconds},
                                    {"messagesIn", state.stats.totals.messages_in},
                                    {"messagesOut", state.stats.totals.messages_out},
                                    {"dropped", state.stats.totals.dropped}});
  }
  return cores;
}

json::Array describe_groups(const messages::StorageStats& storage) {
  json::Array groups;
  for (const messages::GroupStats& group : storage.groups) {
    json::Object item{{"shareGroup", group.share_group},
                      {"filter", group.filter},
                      {"members", group.members},
                      {"inflight", group.inflight},
                      {"backlog", group.backlog}};
    if (group.oldest_unacked_unix_ms != 0) item.set("oldestUnackedAt", group.oldest_unacked_unix_ms);
    groups.emplace_back(std::move(item));
  }
  return groups;
}

json::Array describe_slowest(const Sessions& sessions) {
  std::vector<messages::SlowSubscriber> slowest;
  for (const Sessions::CoreState& state : sessions.cores()) {
    slowest.insert(slowest.end(), state.stats.slowest.begin(), state.stats.slowest.end());
  }
  std::sort(slowest.begin(), slowest.end(),
            [](const auto& a, const auto& b) { return a.queued_bytes > b.queued_bytes; });
  json::Array items;
  for (const messages::SlowSubscriber& slow : slowest) {
    const auto found = sessions.all().find(slow.session);
    if (found == sessions.all().end() || items.size() == messages::kSlowestReported) continue;
    items.emplace_back(json::Object{{"connectionId", std::to_string(slow.session)},
                                    {"clientId", found->second.principal->client_id},
                                    {"queuedBytes", slow.queued_bytes},
                                    {"dropped", slow.dropped}});
  }
  return items;
}

}  // namespace

json::Object report_stats(const Context& context) {
  const messages::StorageStats& storage = context.storage.stats();
  const auto uptime = std::chrono::floor<std::chrono::milliseconds>(context.now() - context.started.steady);
  return {{"uptimeMs", uptime.count()},
          {"cores", describe_cores(context.sessions)},
          {"storage", json::Object{{"bytes", storage.bytes},
                                   {"messagesStored", storage.messages_stored},
                                   {"commits", storage.commits},
                                   {"full", storage.full}}},
          {"groups", describe_groups(storage)},
          {"slowest", describe_slowest(context.sessions)}};
}

json::Object report_connections(const Sessions& sessions, const messages::ListConnections& request) {
  json::Array items;
  messages::SessionId last = 0;
  for (auto entry = sessions.all().upper_bound(request.after); entry != sessions.all().end(); ++entry) {
    const SessionInfo& info = entry->second;
    if (!request.client_id.empty() && info.principal->client_id != request.client_id) continue;
    if (items.size() == request.limit) return {{"items", std::move(items)}, {"next", std::to_string(last)}};
    last = entry->first;
    items.emplace_back(json::Object{{"connectionId", std::to_string(last)},
                                    {"clientId", info.principal->client_id},
                                    {"address", std::string_view(info.address)},
                                    {"security", security_name(info.security)},
                                    {"core", info.core},
                                    {"connectedAt", info.connected_unix_ms}});
  }
  return {{"items", std::move(items)}};
}

}  // namespace pssp::control
