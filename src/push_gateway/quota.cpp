#include "push_gateway/quota.h"

#include <algorithm>
#include <map>

namespace pssp::push_gateway {
namespace {

std::vector<Parameter> as_parameters(const std::vector<std::string>& keys) {
  std::vector<Parameter> encoded;
  encoded.reserve(keys.size());
  for (const std::string& key : keys) encoded.push_back(Parameter::bytes(key));
  return encoded;
}

}  // namespace

std::vector<uint64_t> Quota::charge(Connection& connection, const std::vector<std::string>& keys,
                                    uint64_t now) const {
  if (keys.empty()) return {};
  // Rows are locked in the order of their keys, so two batches cannot deadlock.
  const Rows rows = connection.query(R"sql(
      INSERT INTO quotas AS old (key, used, expires_at)
      SELECT key, count(*), $3 FROM unnest($1::bytea[]) AS key GROUP BY key ORDER BY key
      ON CONFLICT (key) DO UPDATE SET
        used = excluded.used + CASE WHEN old.expires_at > $2 THEN old.used ELSE 0 END,
        expires_at = CASE WHEN old.expires_at > $2 THEN old.expires_at ELSE excluded.expires_at END
      RETURNING key, used, expires_at)sql",
                                     {as_parameters(keys), now, now + window.count()});

  struct Window {
    uint64_t used;
    uint64_t expires_at;
  };
  std::map<std::string, Window> windows;
  for (int row = 0; row < rows.size(); ++row) {
    windows[rows.bytes(row, "key")] = {rows.integer(row, "used"), rows.integer(row, "expires_at")};
  }
  std::vector<uint64_t> delays(keys.size());
  for (size_t i = keys.size(); i-- > 0;) {
    Window& state = windows.at(keys[i]);
    if (state.used-- > limit) delays[i] = state.expires_at - now;
  }
  return delays;
}

std::set<std::string> Quota::used_up(Connection& connection, const std::vector<std::string>& keys,
                                     uint64_t now) const {
  if (keys.empty()) return {};
  const Rows rows = connection.query(
      "SELECT key FROM quotas WHERE key = ANY($1::bytea[]) AND used >= $2 AND expires_at > $3",
      {as_parameters(keys), limit, now});
  std::set<std::string> found;
  for (int row = 0; row < rows.size(); ++row) found.insert(rows.bytes(row, "key"));
  return found;
}

}  // namespace pssp::push_gateway
