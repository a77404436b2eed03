#pragma once

#include <string>
#include <vector>

#include "broker/config/config.h"
#include "common/toml/table.h"

namespace pssp::config {

// The [[management.allowed_services]] entries.
std::vector<Service> read_services(const toml::Table& management, std::vector<std::string>& warnings);

// A list of principal kinds.
std::vector<auth::Kind> read_kinds(const toml::Table& table, std::string_view key);

// A list of client IDs or usernames, in which `*` is a wildcard.
std::vector<std::string> read_name_patterns(const toml::Table& table, std::string_view key);

// A required service ID or group name.
std::string read_name(const toml::Table& table, std::string_view key);

}  // namespace pssp::config
