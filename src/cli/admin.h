#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "cli/columns.h"
#include "common/base/json.h"
#include "pssp/management.h"

namespace pssp::cli {

struct Paging {
  uint64_t limit = 0;  // Items in all; 0 for every one.
  std::string after;
};

// The `pssp admin` commands that inspect and mend a running broker. Empty filters match everything.
class Admin {
 public:
  Admin(const ManagementOptions& options, bool as_json) : broker_(options), as_json_(as_json) {}

  ManagementClient& broker() { return broker_; }

  void principals(const Paging& paging);
  void connections(const Paging& paging, const std::string& client_id);
  void cursors(const Paging& paging, const std::string& client_id, const std::string& group);
  void audit(const Paging& paging);
  void trace(const Paging& paging, const std::string& topic, uint64_t sequence);

  void delete_principal(const std::string& client_id);
  void close_connection(const std::string& connection_id);
  void move_cursor(uint64_t cursor_id, const std::string& position);
  void delete_cursor(uint64_t cursor_id);
  // Shows the progress until it is done, unless `wait` is false.
  void backup(const std::string& name, bool wait);

 private:
  json::Object call(std::string_view op, const json::Object& members = {});
  // The first page's result, with the items of all.
  json::Object fetch(std::string_view op, json::Object members, const Paging& paging);
  void print_items(const json::Object& result, std::span<const Column> columns) const;
  void print_result(const json::Object& result, std::string_view text) const;
  // `member` says whether there was anything to act on.
  void print_done(const json::Object& result, std::string_view member, std::string_view verb,
                  std::string_view subject) const;

  ManagementClient broker_;
  bool as_json_;
};

}  // namespace pssp::cli
