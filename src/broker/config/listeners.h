#pragma once

#include <optional>
#include <string>
#include <vector>

#include "broker/config/config.h"
#include "broker/config/keys.h"
#include "common/toml/table.h"

namespace pssp::config {

// Reads what is bound, and refuses an address or a key that two listeners may not share.
class ListenerReader {
 public:
  ListenerReader(const std::string& path, std::vector<std::string>& warnings)
      : keys_(path, warnings), warnings_(warnings) {}

  Listener read_data(const toml::Table& table);
  // After every data listener.
  std::optional<Management> read_management(const toml::Table& table);
  Address read_bind(const toml::Table& table);

 private:
  void read_static_keys(const toml::Table& table, Listener& listener);

  KeyReader keys_;
  std::vector<std::string>& warnings_;
  std::vector<Key> data_keys_;
  std::vector<Address> bound_;  // Numeric.
};

}  // namespace pssp::config
