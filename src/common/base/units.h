#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// Sizes and times as people write them, in files and in flags.
namespace pssp {

// The rules in words, for error messages.
inline constexpr std::string_view kSizeRule =
    R"(a size such as "64KiB" or "10GiB", in B, KiB, MiB, GiB, TiB, or the decimal kB, MB, GB, TB)";
inline constexpr std::string_view kDurationRule =
    R"(a time such as "90s", "1h30m" or "7d", in ms, s, m, h, d or w)";

// Both take a number and a unit, in any case, with or without a space between them. The number may have
// underscores, and two decimals if the result is whole. Each returns nothing for other text, for a number
// without a unit, and for a result that does not fit in 63 bits.

std::optional<uint64_t> parse_size(std::string_view text);
// Parts add up, as in "1h30m", and a unit may be spelt out, as in "7 days". "M" could be a month, and is
// refused.
std::optional<std::chrono::microseconds> parse_duration(std::string_view text);

// In the largest unit that leaves a whole number, such as "10GiB" or "90s". The parsers read both.
std::string format_exact_size(uint64_t bytes);
std::string format_exact_duration(std::chrono::microseconds duration);

}  // namespace pssp
