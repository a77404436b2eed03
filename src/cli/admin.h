#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "cli/columns.h"
#include "common/base/json.h"
#include "pssp/management.h"

namespace pssp::cli {

struct Listing {
  json::Object filters;  // Members of the request.
  uint64_t limit = 0;    // Items in all; 0 for every one.
  std::string after;
};

// The `pssp admin` commands that inspect and mend a running broker.
class Admin {
 public:
  Admin(const ManagementOptions& options, bool as_json) : broker_(options), as_json_(as_json) {}

  ManagementClient& broker() { return broker_; }

  void show(const std::string& client_id);
  void principals(const Listing& listing);
  void connections(const Listing& listing);
  void cursors(const Listing& listing);
  void topics(const Listing& listing);
  void dead_letters(const Listing& listing);
  void audit(const Listing& listing);
  void trace(Listing listing, const std::string& topic, uint64_t sequence);

  void update_grants(const std::string& client_id, const GrantChanges& changes);
  void delete_principal(const std::string& client_id);
  void erase_principal(const std::string& client_id);
  void erase(const std::string& filter, std::optional<uint64_t> before_unix_ms, bool wait);
  // An ID of 0 is the service's latest.
  void erase_status(uint64_t erasure_id, bool wait);
  void retry_dead_letters(const std::string& group, const LetterIds& letter_ids);
  void drop_dead_letters(const std::string& group, const LetterIds& letter_ids);
  void close_connection(const std::string& connection_id);
  void move_cursor(uint64_t cursor_id, const std::string& position);
  void delete_cursor(uint64_t cursor_id);
  // Shows the progress until it is done, unless `wait` is false.
  void backup(const std::string& name, bool wait);

 private:
  json::Object call(std::string_view op, const json::Object& members = {});
  // The first page's result, with the items of all.
  json::Object fetch(std::string_view op, const Listing& listing);
  void print_items(const json::Object& result, std::span<const Column> columns) const;
  void print_result(const json::Object& result, std::string_view text) const;
  // `member` says whether there was anything to act on.
  void print_done(const json::Object& result, std::string_view member, std::string_view verb,
                  std::string_view subject) const;

  ManagementClient broker_;
  bool as_json_;
};

}  // namespace pssp::cli
