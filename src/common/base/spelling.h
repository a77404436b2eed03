#pragma once

#include <optional>
#include <span>
#include <string_view>

namespace pssp {

// Which of `known` somebody who typed this most likely meant, or nothing if none is close. Case is ignored.
std::optional<std::string_view> likely_meant(std::string_view typed, std::span<const std::string_view> known);

}  // namespace pssp
