#include "broker/control/allowances.h"

#include <algorithm>

#include "common/base/glob.h"

namespace pssp::control {
namespace {

// Allowances are kept together like the entries, but a core may be the last to let go of one, and may do so
// after the control thread has returned.
std::shared_ptr<messages::Allowance> make_allowance() {
  static std::pmr::synchronized_pool_resource pool(mapped_memory());
  return std::allocate_shared<messages::Allowance>(std::pmr::polymorphic_allocator<>(&pool));
}

bool rule_matches(const config::RateRule& rule, auth::Kind kind, std::string_view client_id) {
  if (!rule.kinds.empty() && std::find(rule.kinds.begin(), rule.kinds.end(), kind) == rule.kinds.end())
    return false;
  return rule.client_id_patterns.empty() || any_glob_matches(rule.client_id_patterns, client_id);
}

}  // namespace

std::shared_ptr<messages::Allowance> Allowances::acquire(std::string_view client_id, auth::Kind kind) {
  Entry& entry = entries_[std::pmr::string(client_id, &pool_)];
  if (!entry.allowance) entry.allowance = make_allowance();
  ++entry.sessions;
  entry.kind = kind;  // Provisioning may have changed it.
  apply_rules(client_id, entry);
  return entry.allowance;
}

void Allowances::release(std::string_view client_id, Instant now) {
  const auto found = entries_.find(client_id);
  Entry& entry = found->second;
  --entry.sessions;
  if (entry.sessions > 0 || entry.has_idle_check) return;
  entry.has_idle_check = true;
  idle_checks_.push_back({now + kIdleCheckInterval, found});
}

void Allowances::set_rules(const std::vector<config::RateRule>& rules) {
  if (rules == rules_) return;
  rules_ = rules;
  next_to_update_ = entries_.begin();
}

void Allowances::poll(Instant now) {
  size_t steps = 0;
  for (; steps < kStepsPerTurn && next_to_update_ != entries_.end(); ++next_to_update_) {
    steps += apply_rules(next_to_update_->first, next_to_update_->second);
  }
  // Entries are erased only after the update, so next_to_update_ stays valid.
  for (; steps < kStepsPerTurn && is_check_due(now); ++steps) check_first_idle(now);
}

size_t Allowances::apply_rules(std::string_view client_id, Entry& entry) const {
  size_t steps = 1;
  messages::RateLimit limit;
  for (const config::RateRule& rule : rules_) {
    steps += 1 + rule.client_id_patterns.size();
    if (!rule_matches(rule, entry.kind, client_id)) continue;
    limit = {rule.messages_per_second, rule.bytes_per_second, rule.burst};
    break;
  }
  entry.allowance->set_limit(limit);
  return steps;
}

void Allowances::check_first_idle(Instant now) {
  const Entries::iterator found = idle_checks_.front().entry;
  idle_checks_.pop_front();
  Entry& entry = found->second;
  if (entry.sessions > 0) {
    entry.has_idle_check = false;
  } else if (entry.allowance->is_rested(now)) {
    entries_.erase(found);
  } else {
    idle_checks_.push_back({now + kIdleCheckInterval, found});
  }
}

}  // namespace pssp::control
