#include "broker/control/metrics/metrics.h"

#include <initializer_list>

#include "common/base/log_writer.h"
#include "common/base/text.h"

namespace pssp::control {
namespace {

double as_seconds(uint64_t microseconds) {
  return static_cast<double>(microseconds) / 1e6;
}

double as_seconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

class Exposition {
 public:
  using Labels = std::initializer_list<std::pair<std::string_view, std::string_view>>;

  // Begins a metric. By Prometheus's convention, a name that ends in _total is a counter's.
  Exposition& metric(std::string_view name, std::string_view help) {
    return begin(name, help, name.ends_with("_total") ? "counter" : "gauge");
  }

  void sample(const json::Value& value, Labels labels = {}, std::string_view suffix = {}) {
    text_ += concat(name_, suffix);
    char separator = '{';
    for (const auto& [label, text] : labels) {
      text_ += concat(std::exchange(separator, ','), label, "=\"");
      append_escaped(text);
      text_ += '"';
    }
    text_ += concat(labels.size() == 0 ? " " : "} ", value.dump(), '\n');
  }

  // `per_unit` of the histogram's values make one of the metric's.
  template <size_t Bounds>
  void histogram(std::string_view name, std::string_view help, const messages::Histogram<Bounds>& histogram,
                 double per_unit) {
    begin(name, help, "histogram");
    const auto scaled = [per_unit](uint64_t value) {
      return json::Value(static_cast<double>(value) / per_unit);
    };
    uint64_t count = 0;
    for (size_t bucket = 0; bucket <= Bounds; ++bucket) {
      count += histogram.counts[bucket];
      sample(count, {{"le", bucket < Bounds ? scaled(histogram.bounds[bucket]).dump() : "+Inf"}}, "_bucket");
    }
    sample(scaled(histogram.sum), {}, "_sum");
    sample(count, {}, "_count");
  }

  std::string take() { return std::move(text_); }

 private:
  Exposition& begin(std::string_view name, std::string_view help, std::string_view type) {
    name_ = name;
    text_ += concat("# HELP ", name, ' ', help, "\n# TYPE ", name, ' ', type, '\n');
    return *this;
  }

  // Names and filters hold no control characters.
  void append_escaped(std::string_view text) {
    for (const char character : text) {
      if (character == '"' || character == '\\') text_ += '\\';
      text_ += character;
    }
  }

  std::string_view name_;
  std::string text_;
};

void expose_process(Exposition& out, const ControlFigures& figures, const messages::MemoryBudget& budget) {
  out.metric("pssp_build_info", "The broker's version.").sample(1, {{"version", PSSP_VERSION}});
  out.metric("pssp_start_time_seconds", "When the broker started, in Unix time.")
      .sample(figures.started_unix_ms / 1000);
  out.metric("pssp_ready", "1 while /readyz succeeds.").sample(figures.is_ready ? 1 : 0);
  out.metric("pssp_reloads_total", "Attempts to reload the configuration.").sample(figures.reloads);
  out.metric("pssp_last_reload_failed", "1 if the last reload was refused.")
      .sample(figures.last_reload_failed ? 1 : 0);
  out.metric("pssp_buffered_bytes", "Bytes that count against the memory budget.")
      .sample(std::max<int64_t>(budget.used_bytes(), 0));
  out.metric("pssp_memory_budget_bytes", "The memory budget.").sample(budget.limit_bytes());
  out.metric("pssp_control_busy_seconds_total", "Time that the control thread spent working.")
      .sample(as_seconds(figures.busy_time));
  out.metric("pssp_log_dropped_total", "Log lines that standard error did not take.")
      .sample(log::BackgroundWriter::dropped_lines());
}

void expose_connections(Exposition& out, const config::Config& config, const ControlFigures& figures,
                        const Endings& endings, const CoreClient& cores) {
  out.metric("pssp_logins_total", "Successful logins.").sample(cores.total_logins());
  out.metric("pssp_pending_logins", "Connections that have not logged in yet.")
      .sample(figures.pending_logins);
  out.metric("pssp_connection_limit", "The lower of max_connections and the limit on open files.")
      .sample(std::min<uint64_t>(config.limits.max_connections, figures.descriptor_limit));
  out.metric("pssp_accept_stalls_total", "Times that a limit made new connections wait.")
      .sample(figures.accept_stalls);
  out.metric("pssp_hash_queue_depth", "Passwords that wait for a hash worker.");
  out.sample(figures.light_hashes_waiting, {{"lane", "light"}});
  out.sample(figures.heavy_hashes_waiting, {{"lane", "heavy"}});
  out.metric("pssp_disconnects_total", "Connections that ended, by how far they had come and why.");
  for (const auto& [key, tally] : endings.tallies()) {
    out.sample(tally.count, {{"stage", key.first}, {"reason", key.second}});
  }
  out.metric("pssp_management_connections", "Open management connections.")
      .sample(figures.management_connections);
  out.metric("pssp_management_requests_total", "Management requests answered, by ok or error code.");
  for (const auto& [outcome, count] : figures.management_requests) out.sample(count, {{"outcome", outcome}});
}

double busiest_rate(const messages::CoreStats& stats) {
  if (stats.busiest.empty() || stats.interval_microseconds == 0) return 0;
  return static_cast<double>(stats.busiest.front().messages) / as_seconds(stats.interval_microseconds);
}

void expose_cores(Exposition& out, const std::vector<CoreClient::CoreState>& cores) {
  using State = CoreClient::CoreState;
  const auto per_core = [&](std::string_view name, std::string_view help, const auto& read) {
    out.metric(name, help);
    for (size_t core = 0; core < cores.size(); ++core)
      out.sample(read(cores[core]), {{"core", concat(core)}});
  };
  const auto total = [&](std::string_view name, std::string_view help,
                         uint64_t messages::Counters::* counter) {
    per_core(name, help, [counter](const State& state) { return state.stats.totals.*counter; });
  };
  per_core("pssp_core_busy_seconds_total", "Time that a core spent working, not waiting or polling.",
           [](const State& state) { return as_seconds(state.stats.busy_microseconds); });
  per_core("pssp_core_connections", "Sessions on a core.", [](const State& state) { return state.sessions; });
  per_core("pssp_core_paused_connections", "Sessions whose socket is not being read.",
           [](const State& state) { return state.stats.paused_connections; });
  total("pssp_core_messages_in_total", "Publishes received.", &messages::Counters::messages_in);
  total("pssp_core_messages_out_total", "Messages sent.", &messages::Counters::messages_out);
  total("pssp_core_received_bytes_total", "Bytes read from sockets.", &messages::Counters::bytes_in);
  total("pssp_core_sent_bytes_total", "Bytes written to sockets.", &messages::Counters::bytes_out);
  total("pssp_core_dropped_total", "QoS 0 messages dropped for slow subscribers.",
        &messages::Counters::dropped);
  total("pssp_core_refused_total", "Publishes that were malformed or not permitted.",
        &messages::Counters::refused);
  total("pssp_core_forwarded_total", "QoS 0 messages passed to another core.",
        &messages::Counters::forwarded);
  total("pssp_core_pauses_total", "Times that a core stopped reading a socket.", &messages::Counters::pauses);
  total("pssp_core_throttles_total", "Times that a publish waited for its principal's rate limit.",
        &messages::Counters::throttles);
  per_core("pssp_core_throttled_principals", "Principals that a rate limit held back in the last second.",
           [](const State& state) { return state.stats.throttled_principals; });
  per_core("pssp_core_busiest_publisher_rate", "Messages a second from a core's busiest principal.",
           [](const State& state) { return busiest_rate(state.stats); });

  out.metric("pssp_core_queue_depth", "Batches that wait between a core and another thread.");
  for (size_t core = 0; core < cores.size(); ++core) {
    const messages::CoreStats& stats = cores[core].stats;
    const std::string label = concat(core);
    out.sample(stats.command_queue_depth, {{"core", label}, {"queue", "commands"}});
    out.sample(stats.publish_queue_depth, {{"core", label}, {"queue", "publishes"}});
    out.sample(stats.event_queue_depth, {{"core", label}, {"queue", "events"}});
    out.sample(stats.mesh_queue_depth, {{"core", label}, {"queue", "cores"}});
  }
}

void expose_storage(Exposition& out, const config::Config& config, const StorageClient& storage) {
  const messages::StorageStats& stats = storage.stats();
  out.metric("pssp_storage_bytes", "Size of the message log.").sample(stats.bytes);
  out.metric("pssp_storage_limit_bytes", "retention.max_bytes.").sample(config.retention.max_bytes);
  out.metric("pssp_storage_full", "1 while publishes are refused for lack of room.")
      .sample(stats.full ? 1 : 0);
  out.metric("pssp_storage_busy_seconds_total", "Time that the persistence thread spent working or syncing.")
      .sample(as_seconds(stats.busy_microseconds));
  out.metric("pssp_storage_queue_depth",
             "Logins and management requests that wait for the persistence thread.")
      .sample(storage.queue_depth());
  out.metric("pssp_topics", "Topics that have a sequence counter.").sample(stats.topics);
  out.metric("pssp_topic_limit", "limits.max_topics.").sample(config.limits.max_topics);
  out.metric("pssp_topics_refused_total", "Publishes refused for max_topics or max_topics_per_device.")
      .sample(stats.topics_refused);
  out.metric("pssp_cursors", "Broadcast and group cursors.").sample(stats.cursors);
  out.histogram("pssp_commit_duration_seconds", "Time of a commit, with its sync.", stats.commit_microseconds,
                1e6);
  out.histogram("pssp_commit_messages", "Messages in a commit.", stats.commit_messages, 1);

  out.metric("pssp_messages_stored_total", "QoS 1 messages stored.").sample(stats.messages_stored);
  out.metric("pssp_messages_refused_full_total", "QoS 1 publishes refused with storage_full.")
      .sample(stats.publishes_refused_full);
  out.metric("pssp_messages_duplicate_total", "Resent publishes that were already stored.")
      .sample(stats.duplicates);
  out.metric("pssp_messages_delivered_total", "QoS 1 deliveries.").sample(stats.delivered);
  out.metric("pssp_messages_redelivered_total", "Deliveries that repeated an earlier one.")
      .sample(stats.redelivered);
  out.metric("pssp_messages_acknowledged_total", "Deliveries acknowledged.").sample(stats.acknowledged);
  out.metric("pssp_messages_expired_total", "Messages skipped for being past their expiry.")
      .sample(stats.expired);
  out.metric("pssp_messages_dead_lettered_total", "Messages moved to $dead.").sample(stats.dead_lettered);
  out.metric("pssp_messages_lost_total", "Unacknowledged messages reported in a GAP, once for each cursor.");
  out.sample(stats.lost_to_retention, {{"reason", "retention"}});
  out.sample(stats.lost_to_damage, {{"reason", "damaged"}});
  out.metric("pssp_messages_erased_unread_total", "Erased messages that a cursor was owed, once for each.")
      .sample(stats.lost_to_erasure);
  out.metric("pssp_messages_rejected_total", "Deliveries that an MQTT client refused or could not be sent.")
      .sample(stats.rejected);
}

void expose_kept(Exposition& out, const config::Retention& retention, const messages::StorageStats& stats) {
  out.metric("pssp_dead_letter_bytes", "Size of the dead letters that wait.").sample(stats.dead_letter_bytes);
  out.metric("pssp_dead_letters_given_up_total", "Dead letters that their age or a limit removed.")
      .sample(stats.dead_letters_given_up);
  out.metric("pssp_retained_values", "Topics that have a retained value.").sample(stats.retained_values);
  out.metric("pssp_retained_bytes", "Size of the retained values.").sample(stats.retained_bytes);
  out.metric("pssp_retained_limit_bytes", "retention.retained_max_bytes.")
      .sample(retention.retained_max_bytes);
  out.metric("pssp_erasures_pending", "Erasures whose bytes may still be in a file.")
      .sample(stats.erasures_pending);
}

void expose_upkeep(Exposition& out, const config::Config& config, const messages::StorageStats& stats) {
  out.metric("pssp_backup_last_success_time_seconds", "When the last good backup ended, in Unix time, or 0.")
      .sample(stats.last_backup_unix_ms / 1000);
  out.metric("pssp_backup_interval_seconds", "backups.interval_seconds, or 0.")
      .sample(config.backups.interval.count());
  out.metric("pssp_backups_failed_total", "Backups that failed, or that lack damaged messages.")
      .sample(stats.backups_failed);
  out.metric("pssp_certificate_expiry_time_seconds",
             "When a TLS listener's certificate expires, in Unix time.");
  for (size_t i = 0; i < config.listeners.size(); ++i) {
    const config::Listener& listener = config.listeners[i];
    if (listener.security == config::Security::tls)
      out.sample(listener.certificate_expires_unix_seconds, {{"listener", concat(i + 1)}});
  }
}

// A group may have a filter for each device, so its filters are added up: no label follows the fleet's size.
void expose_groups(Exposition& out, const std::vector<messages::GroupStats>& cursors) {
  struct Sums {
    uint64_t members = 0;
    uint64_t inflight = 0;
    uint64_t backlog = 0;
    uint64_t dead_letters = 0;
    uint64_t oldest_age_ms = 0;
  };
  const uint64_t now_ms = unix_milliseconds();
  std::map<std::string_view, Sums> groups;
  for (const messages::GroupStats& cursor : cursors) {
    Sums& sums = groups[cursor.share_group];
    sums.members += cursor.members;
    sums.inflight += cursor.inflight;
    sums.backlog += cursor.backlog;
    sums.dead_letters += cursor.dead_letters;
    if (cursor.oldest_unacked_unix_ms != 0 && cursor.oldest_unacked_unix_ms < now_ms) {
      sums.oldest_age_ms = std::max(sums.oldest_age_ms, now_ms - cursor.oldest_unacked_unix_ms);
    }
  }
  const auto per_group = [&](std::string_view name, std::string_view help, const auto& read) {
    out.metric(name, help);
    for (const auto& [group, sums] : groups) out.sample(std::invoke(read, sums), {{"group", group}});
  };
  per_group("pssp_group_members", "Subscriptions in a group.", &Sums::members);
  per_group("pssp_group_inflight_messages", "Deliveries that a group has not yet answered.", &Sums::inflight);
  per_group("pssp_group_backlog_messages", "Messages that a group has not acknowledged.", &Sums::backlog);
  per_group("pssp_group_dead_letters", "Dead letters that wait to be retried or dropped.",
            &Sums::dead_letters);
  per_group("pssp_group_oldest_unacked_age_seconds", "Age of a group's oldest unacknowledged message, or 0.",
            [](const Sums& sums) { return as_seconds(sums.oldest_age_ms * 1000); });
}

}  // namespace

std::string render_metrics(const config::Config& config, const ControlFigures& figures,
                           const Endings& endings, const CoreClient& cores, const StorageClient& storage) {
  Exposition out;
  expose_process(out, figures, cores.budget());
  expose_connections(out, config, figures, endings, cores);
  expose_cores(out, cores.states());
  expose_storage(out, config, storage);
  expose_kept(out, config.retention, storage.stats());
  expose_upkeep(out, config, storage.stats());
  expose_groups(out, storage.stats().groups);
  return out.take();
}

}  // namespace pssp::control
