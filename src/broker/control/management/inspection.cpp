#include "broker/control/management/inspection.h"

#include <algorithm>
#include <cmath>

namespace pssp::control {
namespace {

constexpr size_t kConnectionsShown = 100;

json::Array describe_cores(const std::vector<CoreClient::CoreState>& states) {
  json::Array cores;
  for (const CoreClient::CoreState& state : states) {
    cores.emplace_back(json::Object{{"core", cores.size()},
                                    {"connections", state.sessions},
                                    {"busyMicroseconds", state.stats.busy_microseconds},
                                    {"messagesIn", state.stats.totals.messages_in},
                                    {"messagesOut", state.stats.totals.messages_out},
                                    {"dropped", state.stats.totals.dropped}});
  }
  return cores;
}

json::Object describe_storage(const config::Retention& retention, const messages::StorageStats& storage) {
  return {{"bytes", storage.bytes},
          {"maxBytes", retention.max_bytes},
          {"messagesStored", storage.messages_stored},
          {"commits", storage.commits},
          {"full", storage.full},
          {"topicsRefused", storage.topics_refused},
          {"lostToRetention", storage.lost_to_retention},
          {"lostToDamage", storage.lost_to_damage},
          {"lostToErasure", storage.lost_to_erasure},
          {"deadLetters", storage.dead_letters},
          {"retainedValues", storage.retained_values},
          {"retainedBytes", storage.retained_bytes},
          {"erasuresPending", storage.erasures_pending}};
}

json::Array describe_groups(const messages::StorageStats& storage) {
  json::Array groups;
  for (const messages::GroupStats& group : storage.groups) {
    json::Object item{{"shareGroup", group.share_group},   {"filter", group.filter},
                      {"dispatch", group.dispatch},        {"members", group.members},
                      {"inflight", group.inflight},        {"backlog", group.backlog},
                      {"deadLetters", group.dead_letters}, {"lost", group.lost}};
    if (group.oldest_unacked_unix_ms != 0) item.set("oldestUnackedAt", group.oldest_unacked_unix_ms);
    groups.emplace_back(std::move(item));
  }
  return groups;
}

json::Array describe_slowest(const CoreClient& cores) {
  std::vector<messages::SlowSubscriber> slowest;
  for (const CoreClient::CoreState& state : cores.states()) {
    slowest.insert(slowest.end(), state.stats.slowest.begin(), state.stats.slowest.end());
  }
  std::sort(slowest.begin(), slowest.end(),
            [](const auto& a, const auto& b) { return a.queued_bytes > b.queued_bytes; });
  json::Array items;
  for (const messages::SlowSubscriber& slow : slowest) {
    const SessionInfo* info = cores.find(slow.session);
    if (info == nullptr || items.size() == messages::kSlowestReported) continue;
    items.emplace_back(json::Object{{"connectionId", std::to_string(slow.session)},
                                    {"clientId", info->principal->client_id},
                                    {"queuedBytes", slow.queued_bytes},
                                    {"dropped", slow.dropped}});
  }
  return items;
}

struct PublisherRate {
  std::string_view client_id;
  double messages_per_second = 0;
  double bytes_per_second = 0;
  bool throttled = false;
};

// Adds up the publishers that the cores have named. Those with most messages come first.
std::vector<PublisherRate> rank_publishers(const std::vector<CoreClient::CoreState>& states) {
  std::map<std::string_view, PublisherRate> by_client_id;
  for (const CoreClient::CoreState& state : states) {
    const double seconds =
        static_cast<double>(std::max<uint64_t>(state.stats.interval_microseconds, 1)) / 1e6;
    std::set<std::string_view> counted;  // A core may name a publisher in both of its lists.
    for (const auto* list : {&state.stats.busiest, &state.stats.throttled}) {
      for (const messages::PublisherStats& publisher : *list) {
        if (!counted.insert(publisher.client_id).second) continue;
        PublisherRate& rate = by_client_id[publisher.client_id];
        rate.client_id = publisher.client_id;
        rate.messages_per_second += static_cast<double>(publisher.messages) / seconds;
        rate.bytes_per_second += static_cast<double>(publisher.bytes) / seconds;
        rate.throttled |= publisher.throttled;
      }
    }
  }
  std::vector<PublisherRate> ranked;
  ranked.reserve(by_client_id.size());
  for (const auto& [client_id, rate] : by_client_id) ranked.push_back(rate);
  std::sort(ranked.begin(), ranked.end(), [](const auto& a, const auto& b) {
    return std::tie(b.messages_per_second, a.client_id) < std::tie(a.messages_per_second, b.client_id);
  });
  return ranked;
}

json::Array describe_publishers(const std::vector<PublisherRate>& ranked, bool only_throttled) {
  json::Array items;
  for (const PublisherRate& rate : ranked) {
    if (items.size() == messages::kPublishersReported) break;
    if (only_throttled && !rate.throttled) continue;
    items.emplace_back(json::Object{{"clientId", rate.client_id},
                                    {"messagesPerSecond", std::llround(rate.messages_per_second)},
                                    {"bytesPerSecond", std::llround(rate.bytes_per_second)},
                                    {"throttled", rate.throttled}});
  }
  return items;
}

json::Array describe_connections(const CoreClient& cores, const std::vector<messages::SessionId>& sessions) {
  json::Array items;
  for (const messages::SessionId session : sessions) {
    const SessionInfo& info = *cores.find(session);
    json::Object item{{"connectionId", std::to_string(session)},
                      {"clientId", info.principal->client_id},
                      {"address", info.address()},
                      {"protocol", config::to_string(info.protocol)},
                      {"security", config::to_string(info.security)},
                      {"core", info.core},
                      {"connectedAt", info.connected_unix_ms}};
    if (!info.client_identifier().empty()) item.set("clientIdentifier", info.client_identifier());
    items.emplace_back(std::move(item));
  }
  return items;
}

}  // namespace

json::Object report_stats(Duration uptime, const config::Config& config, const CoreClient& cores,
                          const messages::StorageStats& storage) {
  const std::vector<PublisherRate> publishers = rank_publishers(cores.states());
  return {{"uptimeMs", std::chrono::floor<std::chrono::milliseconds>(uptime).count()},
          {"cores", describe_cores(cores.states())},
          {"storage", describe_storage(config.retention, storage)},
          {"groups", describe_groups(storage)},
          {"slowest", describe_slowest(cores)},
          {"busiest", describe_publishers(publishers, /*only_throttled=*/false)},
          {"throttled", describe_publishers(publishers, /*only_throttled=*/true)}};
}

json::Object report_connections(const CoreClient& cores, const messages::ListConnections& request) {
  std::vector<messages::SessionId> sessions = cores.list(request.client_id, request.after, request.limit + 1);
  const bool has_more = sessions.size() > request.limit;
  if (has_more) sessions.pop_back();
  json::Object page{{"items", describe_connections(cores, sessions)}};
  if (has_more) page.set("next", std::to_string(sessions.back()));
  return page;
}

void report_activity(CoreClient& cores, const auth::Principal& principal, const CoreClient::Rates& rates,
                     json::Object& result) {
  std::vector<messages::SessionId> sessions = cores.list(principal.client_id, 0, SIZE_MAX);
  result.set("online", !sessions.empty()).set("connectionCount", sessions.size());
  sessions.resize(std::min(sessions.size(), kConnectionsShown));
  result.set("connections", describe_connections(cores, sessions));
  result.set("rates", json::Object{{"messagesPerSecond", std::llround(rates.messages_per_second)},
                                   {"bytesPerSecond", std::llround(rates.bytes_per_second)},
                                   {"throttled", rates.throttled}});
  const uint64_t seen_unix_ms =
      sessions.empty() ? cores.histories().last_seen_unix_ms(principal) : unix_milliseconds();
  if (seen_unix_ms != 0) result.set("lastSeenAt", seen_unix_ms);
  cores.histories().describe(principal.id, result);
}

}  // namespace pssp::control
