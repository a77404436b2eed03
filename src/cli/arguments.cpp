#include "cli/arguments.h"

#include <cstdlib>
#include <ctime>

#include "cli/report.h"
#include "common/base/clock.h"
#include "common/base/failure.h"
#include "common/base/file.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "common/base/units.h"

namespace pssp::cli {
namespace {

constexpr std::string_view kTimeForms =
    "time:UNIX_MILLISECONDS, a time with its zone such as 2024-05-01T12:00:00Z, or a length such as 1h";

std::optional<uint64_t> number_after(std::string_view prefix, std::string_view text) {
  if (!text.starts_with(prefix)) return std::nullopt;
  const std::optional<uint64_t> number = parse_unsigned(text.substr(prefix.size()));
  return number <= json::kMaxInteger ? number : std::nullopt;
}

// Takes a fraction of a second from the start of `text`, if there is one.
uint64_t take_milliseconds(const char*& text) {
  uint64_t milliseconds = 0;
  if (*text != '.') return milliseconds;
  ++text;
  for (uint64_t worth = 100; *text >= '0' && *text <= '9'; worth /= 10, ++text)
    milliseconds += worth * static_cast<uint64_t>(*text - '0');
  return milliseconds;
}

// As in RFC 3339. The zone is required, since a file may come from a machine in another one.
std::optional<uint64_t> parse_calendar_time(const std::string& text) {
  std::tm written{};
  const char* rest = strptime(text.c_str(), "%Y-%m-%d", &written);
  if (rest == nullptr || (*rest != 'T' && *rest != ' ')) return std::nullopt;
  rest = strptime(rest + 1, "%H:%M:%S", &written);
  if (rest == nullptr) return std::nullopt;
  const uint64_t milliseconds = take_milliseconds(rest);
  if (strptime(rest, "%z", &written) != text.c_str() + text.size()) return std::nullopt;
  std::tm normalised = written;
  const time_t seconds = timegm(&normalised) - written.tm_gmtoff;
  // timegm() would turn 30 February into a day of March.
  if (seconds < 0 || normalised.tm_mday != written.tm_mday) return std::nullopt;
  return static_cast<uint64_t>(seconds) * 1000 + milliseconds;
}

std::optional<uint64_t> read_time(const std::string& text, Tense tense) {
  if (const auto time = number_after("time:", text)) return time;
  if (const auto time = parse_calendar_time(text)) return time;
  const auto length = text == "now" ? std::chrono::microseconds(0) : parse_duration(text);
  if (!length) return std::nullopt;
  const uint64_t now = unix_milliseconds();
  const uint64_t length_ms = *length / std::chrono::milliseconds(1);
  return tense == Tense::past ? now - std::min(now, length_ms) : std::min(now + length_ms, json::kMaxInteger);
}

std::optional<uint64_t> read_offset(std::string_view text) {
  return number_after(text.starts_with("offset:") ? "offset:" : "", text);
}

}  // namespace

Profile load_profile(const std::string& path) {
  const char* variable = std::getenv("PSSP_PROFILE");
  const std::string chosen = path.empty() && variable != nullptr ? variable : path;
  if (chosen.empty()) throw Failure("no profile is given: pass --profile FILE, or set PSSP_PROFILE");
  Profile profile = Profile::load(chosen);
  if (is_readable_by_others(chosen)) {
    say(concat("warning: others can read the password in ", printable(chosen), "; run chmod 600 on it"));
  }
  return profile;
}

Headers parse_headers(const std::vector<std::string>& texts) {
  Headers headers;
  for (const std::string& text : texts) {
    const size_t equals = text.find('=');
    if (equals == 0 || equals == std::string::npos) throw Failure("--header takes NAME=VALUE");
    headers.emplace_back(text.substr(0, equals), text.substr(equals + 1));
  }
  return headers;
}

uint64_t parse_time(const std::string& text, Tense tense) {
  if (const auto time = read_time(text, tense)) return *time;
  throw Failure(concat("\"", printable(text, 60), "\" is no time: use now, ", kTimeForms));
}

StartPosition parse_position(const std::string& text) {
  if (text == "resume") return StartPosition::resume();
  if (text == "latest") return StartPosition::latest();
  if (text == "earliest") return StartPosition::earliest();
  if (const auto offset = read_offset(text)) return StartPosition::offset(*offset);
  if (const auto time = read_time(text, Tense::past)) return StartPosition::time(*time);
  throw Failure(
      concat("\"", printable(text, 60), "\" is no position: use latest, earliest, offset:N, ", kTimeForms));
}

EndPosition parse_end_position(const std::string& text) {
  // The broker's present, which this machine's clock may be ahead of or behind.
  if (text == "now") return EndPosition::now();
  if (const auto offset = read_offset(text)) return EndPosition::offset(*offset);
  if (const auto time = read_time(text, Tense::past)) return EndPosition::time(*time);
  throw Failure(concat("\"", printable(text, 60), "\" is no end: use now, offset:N, ", kTimeForms));
}

}  // namespace pssp::cli
