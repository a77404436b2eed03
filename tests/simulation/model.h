#pragma once

#include <map>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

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
    uint64_t confirmed_gap = 0;
    Offset gap_through = 0;
    bool may_repeat_gaps = false;  // After a crash, or an acknowledgement that was too late to confirm one.
  };

  struct Stored {
    std::string topic;
    std::string payload;
    uint64_t sequence = 0;
    uint64_t expires_unix_ms = 0;
  };

  Offset end() const { return log_.size() + 1; }
  const Stored& at(Offset offset) const { return log_.at(offset - 1); }
  std::map<std::string, Account>& accounts() { return accounts_; }

  void stored(const store::Record& record);
  void publish_acknowledged(const std::string& payload, uint64_t sequence) const;
  void crashed();

  // `retained_from` is where the log begins.
  void delivered(const Account& account, const messages::Delivery& delivery, Offset retained_from,
                 uint64_t unix_ms) const;
  // Once everything has been delivered and acknowledged.
  void check_settled(const Account& account, uint64_t unix_ms) const;

 private:
  void dead_lettered(const wire::Content& letter);
  bool is_accounted_for(const Account& account, Offset offset, uint64_t unix_ms) const;

  std::vector<Stored> log_;
  std::map<std::string, Offset> by_payload_;
  std::map<std::string, std::vector<Offset>, std::less<>> by_topic_;
  std::map<std::string, Account> accounts_;
};

}  // namespace pssp::test
