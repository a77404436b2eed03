#pragma once

#include <map>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

#include "broker/config/config.h"
#include "broker/messages/core_messages.h"
#include "broker/persistence/store/row.h"
#include "common/base/text.h"

namespace pssp::test {

class BrokenPromise : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <typename... Pieces>
void expect(bool holds, const Pieces&... pieces) {
  if (!holds) throw BrokenPromise(concat(pieces...));
}

// The promises of docs/guarantees.md, kept with plain sets. It is told what was stored and what clients saw
// and did, and throws a BrokenPromise when that cannot be right.
class Model {
 public:
  using Offset = store::Offset;

  // What one cursor has been owed since it was made or moved.
  struct Account {
    std::string name;
    std::string filter;
    std::string group;
    bool by_topic = false;
    Offset may_start = 1;   // Nothing earlier may be delivered,
    Offset must_start = 1;  // and everything from here must be.
    std::set<Offset> acknowledged;
    std::set<Offset> surely_settled;  // Acknowledged in time, with no crash since.
    std::set<Offset> dead;
    std::set<Offset> dealt_with;  // Dead letters that an operator has, or may have, retried or dropped.
    std::set<Offset> excused;     // It may or may not be owed these.
    uint64_t confirmed_gap = 0;
    Offset gap_through = 0;
    Offset erased_through = 0;
    uint64_t confirmed_erased = 0;  // Part of confirmed_gap.
    bool may_repeat_gaps = false;   // After a crash, or an acknowledgement that was too late to confirm one.

    void confirm(const messages::Gap& gap) {
      confirmed_gap += gap.messages;
      if (gap.reason == messages::Gap::Reason::erased) confirmed_erased += gap.messages;
    }
  };

  struct Stored {
    std::string topic;
    std::string payload;
    uint64_t sequence = 0;
    uint64_t expires_unix_ms = 0;
    uint64_t stored_unix_us = 0;
    uint64_t aged_unix_ms = 0;
    bool may_be_erased = false;
    bool is_erased = false;  // The erasure has been answered.

    bool has_expired(uint64_t unix_ms) const { return expires_unix_ms != 0 && expires_unix_ms <= unix_ms; }
    bool may_have_lapsed(uint64_t unix_ms) const {
      return may_be_erased || aged_unix_ms <= unix_ms || has_expired(unix_ms);
    }
  };

  struct Erasure {
    std::string filter;
    uint64_t before_unix_us = UINT64_MAX;
    Offset asked_at = 0;  // end() at that time.
  };

  // Only a payload that has this was published to be retained.
  static constexpr char kRetainMark = '!';

  Offset end() const { return log_.size() + 1; }
  const Stored& at(Offset offset) const { return log_.at(offset - 1); }
  std::map<std::string, Account>& accounts() { return accounts_; }

  void stored(const store::Record& record, const config::Retention& retention);
  void publish_acknowledged(const std::string& payload, uint64_t sequence) const;
  void crashed();
  // Each cursor may be told of a loss twice, since thinning may have been given up after telling it.
  void met_full_disk();

  // Between these two, whatever is stored may be covered too. Returns the messages that now surely are.
  void begin_erasure(const Erasure& erasure);
  std::vector<Offset> end_erasure(bool was_carried_out);

  // By topic, the message that last became its retained value, even if that has lapsed since.
  const std::map<std::string, Offset>& values() const { return values_; }
  Offset offset_of(std::string_view payload) const { return by_payload_.at(std::string(payload)); }

  // `retained_from` is where the log begins.
  void delivered(const Account& account, const messages::Delivery& delivery, Offset retained_from,
                 uint64_t unix_ms) const;
  // Once everything has been delivered and acknowledged.
  void check_settled(const Account& account, uint64_t unix_ms) const;

 private:
  bool is_covered(const Stored& message) const;
  void dead_lettered(const wire::Content& letter);
  bool is_accounted_for(const Account& account, Offset offset, uint64_t unix_ms) const;

  std::vector<Stored> log_;
  std::map<std::string, Offset> by_payload_;
  std::map<std::string, std::vector<Offset>, std::less<>> by_topic_;
  std::map<std::string, Account> accounts_;
  std::map<std::string, Offset> values_;
  std::optional<Erasure> erasure_;
};

}  // namespace pssp::test
