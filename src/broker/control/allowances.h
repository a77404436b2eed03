#pragma once

#include <deque>
#include <map>
#include <memory>
#include <memory_resource>
#include <string>
#include <vector>

#include "broker/config/config.h"
#include "broker/control/mapped_memory.h"
#include "broker/messages/allowance.h"

namespace pssp::control {

// Gives all sessions of a principal one messages::Allowance, which the cores spend, and keeps its limit in
// step with [[rate_limits]]. Control thread only.
class Allowances {
 public:
  // poll() stops after this many steps. A step visits a principal, or tries one rule or pattern on it.
  static constexpr size_t kStepsPerTurn = 2048;
  // How often an allowance without sessions is looked at, until it has earned back its burst and can go.
  static constexpr std::chrono::seconds kIdleCheckInterval{10};

  explicit Allowances(std::vector<config::RateRule> rules) : rules_(std::move(rules)) {}

  // One call of each for every session.
  std::shared_ptr<messages::Allowance> acquire(std::string_view client_id, auth::Kind kind);
  void release(std::string_view client_id, Instant now);

  // New sessions get the new rules at once. poll() brings them to the others.
  void set_rules(const std::vector<config::RateRule>& rules);

  // Each turn. While has_work(), the thread must not sleep.
  void poll(Instant now);
  bool has_work(Instant now) const { return next_to_update_ != entries_.end() || is_check_due(now); }

  size_t size() const { return entries_.size(); }

 private:
  struct Entry {
    std::shared_ptr<messages::Allowance> allowance;
    uint32_t sessions = 0;
    auth::Kind kind = auth::Kind::device;
    bool has_idle_check = false;
  };
  using Entries = std::pmr::map<std::pmr::string, Entry, std::less<>>;  // By client ID.

  struct IdleCheck {
    Instant due;
    Entries::iterator entry;
  };

  // Sets the limit of the first rule that matches. Returns the steps that this took.
  size_t apply_rules(std::string_view client_id, Entry& entry) const;
  bool is_check_due(Instant now) const { return !idle_checks_.empty() && idle_checks_.front().due <= now; }
  void check_first_idle(Instant now);

  std::vector<config::RateRule> rules_;
  MappedPool pool_;
  Entries entries_{&pool_};
  Entries::iterator next_to_update_ =
      entries_.end();                  // From here on, entries may have an older rule's limit.
  std::deque<IdleCheck> idle_checks_;  // Earliest first.
};

}  // namespace pssp::control
