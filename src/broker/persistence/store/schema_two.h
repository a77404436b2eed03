#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "broker/persistence/store/database.h"
#include "broker/persistence/store/mark.h"
#include "broker/persistence/store/row.h"

// Reads what only schema 2 has. It kept rows of messages in the table `log`, and a copy of each carried
// message for each cursor in the table `carried`.
namespace pssp::store::schema_two {

struct ParsedRow {
  struct ProducerMark {
    ProducerKey producer;
    uint64_t publish_id;
  };

  RowPtr row;  // Null if it is damaged. It is not finished, so its header is blank.
  std::vector<ProducerMark> marks;
};

ParsedRow parse_row(Offset first_offset, std::string_view blob);

// What a cursor counted for each of its copies, beyond the content.
inline constexpr uint64_t kCopyOverheadBytes = 96;
// The total for all its copies, from a cursor's sound state.
uint64_t carried_bytes_of(CursorId id, std::string_view state);

// Whether the write-ahead log has commits behind a damaged frame, where SQLite stops reading. That can be
// told because schema 2 synced each commit before the next began. Damage to the last commit looks like a
// crash.
bool has_lost_commits(Database& database);

}  // namespace pssp::store::schema_two
