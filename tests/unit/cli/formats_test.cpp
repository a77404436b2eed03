#include <doctest/doctest.h>

#include <algorithm>
#include <ostream>

#include "cli/arguments.h"
#include "cli/columns.h"
#include "cli/message_output.h"
#include "cli/top.h"
#include "common/base/clock.h"
#include "common/console/console.h"

namespace pssp::cli {
namespace {

TEST_CASE("positions") {
  CHECK(parse_position("offset:12").value == 12);
  CHECK(parse_position("012").value == 12);
  CHECK(parse_position("time:5").kind == StartPosition::Kind::time);
  CHECK(parse_position("2024-05-01T12:00:00Z").value == 1714564800000);
  for (const char* bad :
       {"", "-1", "offset:", "9007199254740992", "2024-02-30T00:00:00Z", "2024-05-01T12:00:00"}) {
    CHECK_THROWS_WITH(parse_position(bad), doctest::Contains("is no position"));
  }
}

TEST_CASE("a time may be in any zone, but must name it") {
  for (const char* noon :
       {"2024-05-01 12:00:00Z", "2024-05-01T12:00:00+00:00", "2024-05-01T17:30:00+05:30",
        "2024-05-01 08:00:00 -0400", "2024-05-02 00:00:00+12", "2024-05-01T12:00:00.000Z"}) {
    CHECK(parse_time(noon, Tense::past) == 1714564800000);
  }
  CHECK(parse_time("2024-05-01T12:00:00.25Z", Tense::past) == 1714564800250);
  CHECK(parse_time("2024-05-01T12:00:00.123999Z", Tense::past) == 1714564800123);
  for (const char* bad : {"2024-05-01", "2024-05-01 12:00:00", "01/05/2024 12:00:00Z", "24-05-01T12:00:00Z",
                          "2024-05-01T12:00:00Zulu", "2024-05-01T24:00:00Z", "2024-05-01T12:00:00+5"}) {
    CHECK_THROWS_WITH(parse_time(bad, Tense::past), doctest::Contains("with its zone"));
  }
}

TEST_CASE("a length of time counts from the present") {
  const uint64_t before = unix_milliseconds();
  const uint64_t hour_ago = parse_position("1h").value;
  const uint64_t in_ten_minutes = parse_time("10m", Tense::future);
  const uint64_t after = unix_milliseconds();
  CHECK(std::clamp(hour_ago + 3'600'000, before, after) == hour_ago + 3'600'000);
  CHECK(std::clamp(in_ten_minutes - 600'000, before, after) == in_ten_minutes - 600'000);
  CHECK(parse_end_position("now").kind == EndPosition::Kind::now);
  CHECK(parse_end_position("offset:7").kind == EndPosition::Kind::offset);
  CHECK_THROWS_WITH(parse_end_position("latest"), doctest::Contains("is no end"));
}

TEST_CASE("a column that does not fit moves beneath its row") {
  const console::Table rows{{"ID", "TOPICS", "NAME", "N"},
                            {"a", "first/topic,second/topic,third", "音频", "1"},
                            {"b", "-", "x", "2"}};
  CHECK(console::format_table(rows).size() == 3);
  CHECK(console::join(console::format_table(rows, 30), "\n") ==
        "ID  NAME  N\n"
        "a   音频  1\n"
        "  TOPICS  first/topic,\n"
        "          second/topic,third\n"
        "b   x     2");
}

TEST_CASE("sizes and ages") {
  CHECK(format_bytes(1023) == "1023 B");
  CHECK(format_bytes(1536 * 1024) == "1.5 MiB");
  CHECK(format_duration(59'999) == "59s");
  CHECK(format_duration(187'000) == "3m07s");
  CHECK(format_duration(90'000'000) == "1d01h");
}

TEST_CASE("JSON loses no header") {
  CHECK(headers_to_json({{"a", "1"}, {"b", "\xff"}, {"a", "2"}, {"a", "3"}}).dump() ==
        R"({"a":["1","2","3"],"b":{"base64":"/w=="}})");
}

json::Object stats_at(uint64_t uptime_ms, uint64_t total) {
  const json::Object core{
      {"core", 0},           {"connections", 3},         {"busyMicroseconds", total * 100},
      {"messagesIn", total}, {"messagesOut", 2 * total}, {"dropped", 0}};
  return {{"uptimeMs", uptime_ms},
          {"cores", json::Array{core}},
          {"storage",
           json::Object{{"bytes", 2048}, {"messagesStored", total}, {"commits", total / 10}, {"full", true}}},
          {"groups", json::Array()},
          {"slowest", json::Array{json::Object{{"clientId", "a\x1b[2J"}}}}};
}

TEST_CASE("top shows rates between two readings, and starts over after a restart") {
  const std::vector<std::string> lines = render_top(stats_at(8000, 1000), stats_at(10'000, 6000));
  CHECK(lines.at(0) == "up 10s   log 2.0 KiB FULL   stored 2500/s in 250 commits/s");
  CHECK(lines.at(3) == "0     3            25%   2500  5000   0");
  CHECK(lines.back().find('\x1b') == std::string::npos);
  CHECK(render_top(stats_at(8000, 1000), stats_at(2000, 100)).at(0).ends_with("stored 50/s in 5 commits/s"));
}

TEST_CASE("top names the busiest and the throttled publishers") {
  const json::Object loud{{"clientId", "loud"}, {"messagesPerSecond", 50}, {"bytesPerSecond", 2048}};
  const json::Object stats =
      stats_at(1000, 1).set("busiest", json::Array()).set("throttled", json::Array{loud});
  CHECK(console::join(render_top({}, stats), "\n")
            .find("BUSIEST  MESSAGES/s  BYTES/s\n\nTHROTTLED  MESSAGES/s  BYTES/s\nloud       50          "
                  "2.0 KiB\n") != std::string::npos);
}

}  // namespace
}  // namespace pssp::cli
