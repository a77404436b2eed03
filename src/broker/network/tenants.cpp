#include "broker/network/tenants.h"

#include <algorithm>
#include <span>

#include "common/wire/topic.h"

namespace pssp::network {
namespace {

struct Activity {
  const auth::PackedPrincipal* principal;
  PublishQueue::Load published;
  bool throttled;
};

std::vector<messages::PublisherStats> busiest_of(std::vector<Activity>& activities) {
  const size_t count = std::min(activities.size(), messages::kPublishersReported);
  std::ranges::partial_sort(activities, activities.begin() + static_cast<ptrdiff_t>(count), std::greater(),
                            [](const Activity& each) { return each.published.messages; });
  std::vector<messages::PublisherStats> busiest;
  for (const Activity& each : std::span(activities).first(count)) {
    busiest.push_back(
        {each.principal->client_id, each.published.messages, each.published.bytes, each.throttled});
  }
  return busiest;
}

}  // namespace

Tenants::Hold Tenants::join(const messages::Terms& terms) {
  std::unique_ptr<Tenant>& tenant = by_principal_id_[terms.principal->id];
  if (!tenant) tenant = std::make_unique<Tenant>(*this, terms, timers_);
  // The control thread may have made a new one while a session that had ended still lingered here.
  tenant->throttle.set_allowance(terms.allowance);
  ++tenant->holds;
  return Hold(tenant.get());
}

void Tenants::Leaver::operator()(Tenant* tenant) const {
  --tenant->holds;
  if (tenant->holds > 0) return;
  const int64_t id = tenant->principal->id;
  tenant->table.by_principal_id_.erase(id);
}

void Tenants::wake_throttles(WorkBudget& work, Instant now) {
  while (!work.is_spent()) {
    const std::optional<Throttle*> throttle = timers_.take_due(now);
    if (!throttle) return;
    (*throttle)->wake(now);
    work.spend(WorkBudget::kJsonCost);
  }
}

void Tenants::note_refusal(const auth::PackedPrincipal& principal, const wire::Error& error,
                           std::string_view subject, Instant now) {
  messages::Refusal& refusal = refusals_[principal.id];
  refusal.principal_id = principal.id;
  refusal.client_id = principal.client_id;
  refusal.at = now;
  refusal.code = error.code;
  refusal.message = error.message;
  refusal.subject = subject.substr(0, wire::kMaxTopicBytes);
}

messages::PrincipalInspected Tenants::inspect(const messages::InspectPrincipal& question) const {
  messages::PrincipalInspected answer{.ticket = question.ticket};
  if (const auto found = by_principal_id_.find(question.principal_id); found != by_principal_id_.end()) {
    const Tenant& tenant = *found->second;
    answer.messages_per_second = tenant.messages_per_second;
    answer.bytes_per_second = tenant.bytes_per_second;
    answer.throttled = tenant.was_throttled;
  }
  if (const auto found = refusals_.find(question.principal_id); found != refusals_.end()) {
    answer.refusal = found->second;
  }
  return answer;
}

void Tenants::report(messages::CoreStats& stats) {
  const float per_second = 1e6F / static_cast<float>(std::max<uint64_t>(stats.interval_microseconds, 1));
  std::vector<Activity> active;
  std::vector<Activity> throttled;
  for (auto& [id, tenant] : by_principal_id_) {
    const Activity activity{tenant->principal.get(), std::exchange(tenant->published, {}),
                            tenant->throttle.take_has_held_back()};
    tenant->messages_per_second = static_cast<float>(activity.published.messages) * per_second;
    tenant->bytes_per_second = static_cast<float>(activity.published.bytes) * per_second;
    tenant->was_throttled = activity.throttled;
    if (activity.published.messages > 0) active.push_back(activity);
    if (activity.throttled) throttled.push_back(activity);
  }
  stats.throttled_principals = throttled.size();
  stats.busiest = busiest_of(active);
  stats.throttled = busiest_of(throttled);
  for (auto& [id, refusal] : refusals_) stats.refusals.push_back(std::move(refusal));
  refusals_.clear();
}

}  // namespace pssp::network
