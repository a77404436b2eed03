#pragma once

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "broker/config/config.h"
#include "broker/persistence/store/erasure_table.h"
#include "broker/persistence/store/guarded_clock.h"

namespace pssp::store {

// When and why a message stops being delivered.
struct Lapse {
  enum class Reason : uint8_t { expired, aged, erased };

  uint64_t unix_ms = UINT64_MAX;
  Reason reason = Reason::aged;
};

// Decides which messages have *lapsed*: by their own expiry, by their topic's age limit, or by an erasure. A
// lapsed message is still in the index, and searches find it, until its segment is thinned or removed.
class Lifetimes {
 public:
  Lifetimes(Log& log, ErasureTable& erasures) : log_(log), erasures_(erasures) {}

  // Until the first call, nothing ages.
  void set_rules(const config::Retention& rules);
  // At the start of each turn. Returns the time that the turn is to use: see GuardedClock.
  Now advance(Now reading);
  // The time by which lapses are judged. It falls only together with a rise of rule_changes().
  uint64_t unix_ms() const { return unix_ms_; }

  // Null while the message may be delivered. For a young message it looks at nothing but the posting.
  std::optional<Lapse> lapse_of(const Posting& posting) {
    if (posting.offset >= std::max(young_from_, erasures_.reach()) && !posting.has_expired(unix_ms_))
      return std::nullopt;
    return look_up_lapse(posting);
  }
  // The same whether it is past or still to come. It may read the segment's layout from SQLite.
  Lapse end_of(const Posting& posting);
  // Rises with each erasure and change of the rules, which is when end_of() may answer differently.
  uint32_t epoch() const { return rule_changes_ + erasures_.changes() + letters_found_; }

  bool is_erased(const Posting& posting) { return erasure_time(posting).has_value(); }
  // Whoever is about to send a record asks this too. It finds what the index cannot tell: a dead letter that
  // was made from an erased message, and a record that a backup has left blank.
  bool is_erased(const Record& record) {
    return record.is_blank ||
           (record.offset < erasures_.reach() && erasures_.pending().find(record) != nullptr);
  }

  // The topic's first matching rule, or null. The answer is remembered, so it suits a hot path.
  const config::RetentionRule* rule_of(TopicId topic);
  uint64_t max_age_ms(TopicId topic);
  uint64_t shortest_age_ms() const { return shortest_age_ms_; }
  uint64_t longest_age_ms() const { return longest_age_ms_; }
  // Rises when the age limits change, and when the clock is set back.
  uint32_t rule_changes() const { return rule_changes_; }

  // ---- For thinning

  // Tells lapse_of() what is_erased(record) has found out, until the next forget_erased_records().
  void note_erased(const Record& record);
  void forget_erased_records() { erased_records_.clear(); }

  // A *withdrawal* is the lapsed messages of one segment, from when their cursors are told until they have
  // left the index. A cursor that has been told, or that was created or moved meanwhile, remembers
  // withdrawal(), and no longer sees them.
  void begin_withdrawal(std::vector<Offset> offsets);
  void end_withdrawal() { withdrawn_ = {}; }
  uint32_t withdrawal() const { return withdrawal_; }
  bool has_withdrawn(uint32_t remembered) const { return remembered == withdrawal_ && !withdrawn_.empty(); }
  bool is_withdrawn(Offset offset, uint32_t remembered) const {
    return has_withdrawn(remembered) && std::binary_search(withdrawn_.begin(), withdrawn_.end(), offset);
  }

 private:
  std::optional<Lapse> look_up_lapse(const Posting& posting);
  // end_of() without the age.
  Lapse early_end_of(const Posting& posting);
  std::optional<uint64_t> erasure_time(const Posting& posting);
  const Topic& judged(TopicId id);
  void find_young();

  Log& log_;
  ErasureTable& erasures_;
  GuardedClock clock_;
  uint64_t unix_ms_ = 0;

  std::optional<config::Retention> rules_;
  uint64_t shortest_age_ms_ = INT64_MAX;
  uint64_t longest_age_ms_ = INT64_MAX;
  uint32_t rule_changes_ = 0;
  // No message from this offset on passes its age before young_until_unix_ms_.
  Offset young_from_ = 0;
  uint64_t young_until_unix_ms_ = 0;

  absl::flat_hash_map<Offset, uint64_t> erased_records_;  // With the time of their erasure.
  uint32_t letters_found_ = 0;
  uint32_t withdrawal_ = 0;
  std::vector<Offset> withdrawn_;  // In order.
};

}  // namespace pssp::store
