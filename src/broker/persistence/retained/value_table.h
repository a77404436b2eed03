#pragma once

#include <functional>
#include <optional>

#include "broker/persistence/store/database.h"
#include "broker/persistence/store/row.h"

namespace pssp::retained {

// The retained values as SQLite has them.
class ValueTable {
 public:
  explicit ValueTable(store::Database& database) : database_(database) {}

  // A damaged value is left out, with a warning.
  void for_each(const std::function<void(const store::Record&)>& visit);
  // The table has every change that a message before this offset made. Null if that was never recorded.
  std::optional<store::Offset> saved_before();

  // ---- Inside a transaction

  void write(const store::Record& value);
  void erase(std::string_view topic);
  void set_saved_before(store::Offset offset);

 private:
  store::Database& database_;
};

}  // namespace pssp::retained
