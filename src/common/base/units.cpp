#include "common/base/units.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <numeric>
#include <span>

#include "common/base/text.h"

namespace pssp {
namespace {

struct Unit {
  uint64_t scale;
  std::array<std::string_view, 5> names;  // The first is the one that is printed.
};

// The largest come first.
constexpr std::array<Unit, 9> kSizeUnits = {{{uint64_t{1} << 40, {"TiB"}},
                                             {1'000'000'000'000, {"TB"}},
                                             {1 << 30, {"GiB"}},
                                             {1'000'000'000, {"GB"}},
                                             {1 << 20, {"MiB"}},
                                             {1'000'000, {"MB"}},
                                             {1 << 10, {"KiB"}},
                                             {1000, {"kB"}},
                                             {1, {"B", "byte", "bytes"}}}};
constexpr std::array<Unit, 7> kTimeUnits = {{{604'800'000'000, {"w", "week", "weeks"}},
                                             {86'400'000'000, {"d", "day", "days"}},
                                             {3'600'000'000, {"h", "hr", "hour", "hours"}},
                                             {60'000'000, {"m", "min", "mins", "minute", "minutes"}},
                                             {1'000'000, {"s", "sec", "secs", "second", "seconds"}},
                                             {1000, {"ms", "millisecond", "milliseconds"}},
                                             {1, {"us", "microsecond", "microseconds"}}}};

// Three could be thousands: "1.500" is 1500 in much of the world.
constexpr size_t kMaxFractionDigits = 2;

// Takes the characters that `belongs` accepts off the front of `text`, and the white space after them.
template <typename Belongs>
std::string_view take_run(std::string_view& text, Belongs belongs) {
  const std::string_view run =
      text.substr(0, std::find_if_not(text.begin(), text.end(), belongs) - text.begin());
  text = trim(text.substr(run.size()));
  return run;
}

std::optional<uint64_t> scale_of(std::string_view name, std::span<const Unit> units) {
  const auto is_same_letter = [](unsigned char a, unsigned char b) {
    return std::tolower(a) == std::tolower(b);
  };
  if (name.empty() || name == "M") return std::nullopt;
  for (const Unit& unit : units) {
    for (const std::string_view known : unit.names) {
      if (std::equal(name.begin(), name.end(), known.begin(), known.end(), is_same_letter)) return unit.scale;
    }
  }
  return std::nullopt;
}

// Takes one number and its unit off the front of `text`.
std::optional<uint64_t> take_quantity(std::string_view& text, std::span<const Unit> units) {
  std::string digits(
      take_run(text, [](unsigned char c) { return std::isdigit(c) != 0 || c == '_' || c == '.'; }));
  const std::optional<uint64_t> scale =
      scale_of(take_run(text, [](unsigned char c) { return std::isalpha(c) != 0; }), units);
  std::erase(digits, '_');
  uint64_t divisor = 1;
  if (const size_t point = digits.find('.'); point != std::string::npos) {
    digits.erase(point, 1);
    if (digits.size() - point > kMaxFractionDigits) return std::nullopt;
    for (size_t i = point; i < digits.size(); ++i) divisor *= 10;
  }
  const std::optional<uint64_t> number = parse_unsigned(digits);
  if (!number || !scale) return std::nullopt;
  const uint64_t common = std::gcd(*number, divisor);
  if (*scale % (divisor / common) != 0) return std::nullopt;
  const uint64_t factor = *scale / (divisor / common);
  if (*number / common > INT64_MAX / factor) return std::nullopt;
  return *number / common * factor;
}

std::string format_in_units(uint64_t value, std::span<const Unit> units) {
  const auto unit =
      std::find_if(units.begin(), units.end(), [value](const Unit& each) { return value % each.scale == 0; });
  return concat(value / unit->scale, unit->names.front());
}

}  // namespace

std::optional<uint64_t> parse_size(std::string_view text) {
  text = trim(text);
  const std::optional<uint64_t> bytes = take_quantity(text, kSizeUnits);
  return text.empty() ? bytes : std::nullopt;
}

std::optional<std::chrono::microseconds> parse_duration(std::string_view text) {
  text = trim(text);
  uint64_t total = 0;
  do {
    const std::optional<uint64_t> part = take_quantity(text, kTimeUnits);
    if (!part || *part > INT64_MAX - total) return std::nullopt;
    total += *part;
  } while (!text.empty());
  return std::chrono::microseconds(total);
}

std::string format_exact_size(uint64_t bytes) {
  return bytes == 0 ? "0B" : format_in_units(bytes, kSizeUnits);
}

std::string format_exact_duration(std::chrono::microseconds duration) {
  // Days say more than weeks.
  return duration.count() == 0 ? "0s" : format_in_units(duration.count(), std::span(kTimeUnits).subspan(1));
}

}  // namespace pssp
