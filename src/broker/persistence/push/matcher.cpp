#include "broker/persistence/push/matcher.h"

namespace pssp::push {

void Matcher::add(Lease& lease) {
  for (const std::string& filter : lease.terms.filters) {
    places_[&lease].emplace_back(lease);
    Watch& watch = watches_[filter];
    if (watch.leases == 0) unwatched_.clear();
    ++watch.leases;
  }
}

void Matcher::remove(Lease& lease) {
  places_.erase(&lease);
  for (const std::string& filter : lease.terms.filters) {
    Watch& watch = *watches_.find(filter);
    --watch.leases;
    if (watch.leases == 0) watches_.erase(filter);
  }
  drop_empty_matches();
}

void Matcher::arm(Lease& lease) {
  auto filter = lease.terms.filters.begin();
  for (delivery::Place<Lease>& place : places_[&lease]) watches_.find(*filter++)->armed.push_back(place);
  drop_empty_matches();
}

void Matcher::match(store::TopicId topic, std::string_view name, Instant due) {
  bool is_watched = false;
  watches_.match(name, [&](Watch& watch) {
    is_watched = true;
    if (watch.armed.empty()) return;
    if (matches_.empty() || matches_.back().due != due) matches_.emplace_back().due = due;
    matches_.back().leases.append(watch.armed);
  });
  if (is_watched) return;
  if (topic >= unwatched_.size()) unwatched_.resize(size_t{topic} + 1);
  unwatched_[topic] = true;
}

Lease* Matcher::take_due(Instant now) {
  if (next_due() > now) return nullptr;
  Lease& lease = matches_.front().leases.pop_front();
  drop_empty_matches();
  return &lease;
}

void Matcher::drop_empty_matches() {
  while (!matches_.empty() && matches_.front().leases.empty()) matches_.pop_front();
}

}  // namespace pssp::push
