#include "broker/persistence/push/matcher.h"

namespace pssp::push {

void Matcher::add(Lease& lease) {
  for (const std::string& filter : lease.terms.filters) {
    if (++watches_[filter].leases == 1) unwatched_.clear();
  }
}

void Matcher::remove(Lease& lease) {
  for (const std::string& filter : lease.terms.filters) {
    Watch& watch = *watches_.find(filter);
    watch.armed.erase(&lease);
    if (--watch.leases == 0) watches_.erase(filter);
  }
}

void Matcher::arm(Lease& lease) {
  for (const std::string& filter : lease.terms.filters) watches_.find(filter)->armed.insert(&lease);
}

void Matcher::match(store::TopicId topic, std::string_view name, std::vector<Lease*>& matches) {
  bool is_watched = false;
  watches_.match(name, [&](Watch& watch) {
    is_watched = true;
    matches.insert(matches.end(), watch.armed.begin(), watch.armed.end());
    watch.armed.clear();
  });
  if (is_watched) return;
  if (topic >= unwatched_.size()) unwatched_.resize(size_t{topic} + 1);
  unwatched_[topic] = true;
}

}  // namespace pssp::push
