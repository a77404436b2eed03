#pragma once

#include <array>

#include "broker/persistence/recovery/findings.h"
#include "broker/persistence/recovery/source.h"

namespace pssp::recovery {

// A table whose rows each have one blob with a checksum, and stand alone.
struct BlobTable {
  std::string_view name;
  std::string_view key;
  std::string_view blob;

  // The last two are the places of those columns in `row`.
  static bool is_sound(const Statement& row, int key_at, int blob_at);
};

inline constexpr std::array<BlobTable, 4> kBlobTables{{
    {"retained", "topic", "data"},
    {"mqtt_sessions", "id", "state"},
    {"mqtt_subscriptions", "session", "data"},
    {"mqtt_wills", "id", "data"},
}};

// Copies what can be read of every table that is not rebuilt from the messages, into an empty database of the
// same version. A row that breaks a constraint, such as a grant whose principal is lost, is left out.
void copy_plain_tables(Source& source, store::Database& output, Findings& lost);

}  // namespace pssp::recovery
