#include "cli/top.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "cli/columns.h"
#include "cli/keyboard.h"
#include "cli/report.h"
#include "cli/stop_signals.h"
#include "common/base/text.h"

namespace pssp::cli {
namespace {

constexpr auto kGroupColumns = std::to_array<Column>({
    {"GROUP", "shareGroup"},
    {"FILTER", "filter"},
    {"MEMBERS", "members"},
    {"INFLIGHT", "inflight"},
    {"BACKLOG", "backlog"},
    {"OLDEST", "oldestUnackedAt", age_cell},
    {"DEAD", "deadLetters"},
    {"LOST", "lost"},
    {"DISPATCH", "dispatch"},
});

constexpr auto kSlowestColumns = std::to_array<Column>({
    {"SLOWEST", "clientId"},
    {"CONNECTION", "connectionId"},
    {"QUEUED", "queuedBytes", bytes_cell},
    {"DROPPED", "dropped"},
});

constexpr std::array<Column, 3> publisher_columns(const char* heading) {
  return {{{heading, "clientId"},
           {"MESSAGES/s", "messagesPerSecond"},
           {"BYTES/s", "bytesPerSecond", bytes_cell}}};
}

// An older broker does not name its publishers.
json::Array optional_array(const json::Object& stats, std::string_view member) {
  return stats.has(member) ? stats.array(member) : json::Array();
}

// How fast one object's totals have grown. Without a `before`, they started from 0.
class Rates {
 public:
  Rates(const json::Object* before, const json::Object& now, uint64_t elapsed_ms)
      : before_(before),
        now_(&now),
        seconds_(static_cast<double>(std::max<uint64_t>(elapsed_ms, 1)) / 1000) {}

  int64_t per_second(std::string_view total, double scale = 1) const {
    const uint64_t end = now_->integer(total);
    const uint64_t start = before_ != nullptr ? std::min(before_->integer(total), end) : 0;
    return std::llround(static_cast<double>(end - start) * scale / seconds_);
  }

 private:
  const json::Object* before_;
  const json::Object* now_;
  double seconds_;
};

console::Table core_table(const json::Array& before, const json::Array& now, uint64_t elapsed_ms) {
  constexpr double kPercentPerMicrosecond = 1e-4;
  console::Table table{{"CORE", "CONNECTIONS", "BUSY", "IN/s", "OUT/s", "DROPPED/s"}};
  for (size_t index = 0; index < now.size(); ++index) {
    const json::Object& core = as_object(now[index]);
    const Rates rates(index < before.size() ? &as_object(before[index]) : nullptr, core, elapsed_ms);
    table.push_back(
        {concat(core.integer("core")), concat(core.integer("connections")),
         concat(std::min<int64_t>(rates.per_second("busyMicroseconds", kPercentPerMicrosecond), 100), '%'),
         concat(rates.per_second("messagesIn")), concat(rates.per_second("messagesOut")),
         concat(rates.per_second("dropped"))});
  }
  return table;
}

std::string describe_log(const json::Object& storage) {
  const uint64_t bytes = storage.integer("bytes");
  const uint64_t max_bytes = storage.optional_integer("maxBytes").value_or(0);
  std::string text = "log " + format_bytes(bytes);
  if (max_bytes != 0) text += concat(" of ", format_bytes(max_bytes), " (", 100 * bytes / max_bytes, "%)");
  return storage.boolean("full") ? text + " FULL" : text;
}

std::string describe_keeping(const json::Object& storage) {
  std::string text = concat("lost to retention ", storage.integer("lostToRetention"));
  if (const uint64_t erased = storage.integer("lostToErasure")) text += concat(", to erasure ", erased);
  if (const uint64_t damaged = storage.integer("lostToDamage")) text += concat(", to damage ", damaged);
  text += concat("   dead letters ", storage.integer("deadLetters"), "   retained values ",
                 storage.integer("retainedValues"));
  if (const uint64_t erasures = storage.integer("erasuresPending")) text += concat("   erasing ", erasures);
  return text;
}

// A terminal is redrawn in place, cut to its size. Anything else gets one screen after another.
void show_screen(std::vector<std::string> lines) {
  winsize size{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0) {
    console::print(console::join(lines, "\n") + '\n');
    return;
  }
  if (size.ws_row > 1 && lines.size() >= size.ws_row) lines.resize(size.ws_row - 1);
  // Home and no wrapping; erase to the end of each line; erase below and wrap again.
  console::write(concat("\x1b[H\x1b[?7l", console::join(lines, "\x1b[K\n"), "\x1b[K\n\x1b[J\x1b[?7h"));
}

}  // namespace

std::vector<std::string> render_top(const json::Object& previous, const json::Object& current,
                                    size_t max_width) {
  const uint64_t uptime_ms = current.integer("uptimeMs");
  const bool follows = previous.optional_integer("uptimeMs").value_or(UINT64_MAX) <= uptime_ms;
  const uint64_t elapsed_ms = uptime_ms - (follows ? previous.integer("uptimeMs") : 0);
  const json::Object& storage = current.object("storage");
  const Rates stored(follows ? &previous.object("storage") : nullptr, storage, elapsed_ms);

  std::vector<std::string> lines{concat("up ", format_duration(uptime_ms), "   ", describe_log(storage),
                                        "   stored ", stored.per_second("messagesStored"), "/s in ",
                                        stored.per_second("commits"), " commits/s")};
  // An older broker does not count these.
  if (storage.has("lostToRetention")) lines.push_back(describe_keeping(storage));
  for (const console::Table& table :
       {core_table(follows ? previous.array("cores") : json::Array(), current.array("cores"), elapsed_ms),
        make_table(kGroupColumns, current.array("groups")),
        make_table(publisher_columns("BUSIEST"), optional_array(current, "busiest")),
        make_table(publisher_columns("THROTTLED"), optional_array(current, "throttled")),
        make_table(kSlowestColumns, current.array("slowest"))}) {
    lines.emplace_back();
    for (std::string& line : console::format_table(table, max_width)) lines.push_back(std::move(line));
  }
  return lines;
}

void top(const ManagementOptions& options, const TopFlags& flags) {
  ManagementClient broker(options);
  // Closing ends a request that a broker leaves unanswered.
  const QuitKey quit_key([&] { broker.close(); });
  json::Object previous;
  for (uint64_t shown = 0; flags.count == 0 || shown < flags.count; ++shown) {
    if (shown > 0 && stop_request().wait(Clock::now() + std::chrono::milliseconds(flags.interval_ms))) return;
    quit_key.take_terminal();
    try {
      json::Object current = json::parse_object(broker.request("stats"));
      show_screen(render_top(previous, current, console::output_width()));
      previous = std::move(current);
    } catch (const Error& error) {
      if (error.kind() == Error::Kind::closed) return;
      // Once it has worked, it sits out a restart.
      if (shown == 0 || !(error.retryable() || error.kind() == Error::Kind::timeout)) throw;
      show_screen({describe(error)});
      previous = {};
    }
  }
}

}  // namespace pssp::cli
