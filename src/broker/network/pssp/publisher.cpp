#include "broker/network/pssp/publisher.h"

#include "broker/network/pssp/answers.h"
#include "common/wire/topic.h"

namespace pssp::network {

using messages::Verdict;

bool Publisher::publish(const wire::Publish& publish, Instant now) {
  Resources& resources = services_.resources;
  const Verdict verdict = judge(publish);
  const bool permitted = verdict == Verdict::permitted;
  ++resources.counters.messages_in;
  if (!permitted) ++resources.counters.refused;

  if (publish.publish_id == 0) {
    if (permitted) return services_.router.publish(publish.content);
    refuse_live(verdict, publish.content.topic, now);
    return true;
  }
  const std::string_view content = permitted ? publish.content.encoded : std::string_view();
  services_.storage.add_publish({terms_.session, publish.publish_id, publish.expiry_seconds,
                                 static_cast<uint32_t>(content.size()), verdict, publish.content.has_headers},
                                content);
  ++queued_;
  ++unsettled_;
  unsettled_bytes_ += content.size();
  resources.memory.charge(content.size());
  return true;
}

void Publisher::on_answered(uint32_t count, uint64_t content_bytes) {
  PSSP_CHECK(count <= unsettled_ && content_bytes <= unsettled_bytes_);
  unsettled_ -= count;
  unsettled_bytes_ -= content_bytes;
  services_.resources.memory.refund(content_bytes);
}

Verdict Publisher::judge(const wire::Publish& publish) {
  const std::string_view topic = publish.content.topic;
  const bool is_known = !topic.empty() && topic == permitted_topic_;
  if (!is_known && !wire::is_valid_topic(topic)) return Verdict::invalid_topic;
  if (publish.has_reserved_header) return Verdict::reserved_header;
  if (!is_known && !is_permitted(topic)) return Verdict::not_authorized;
  permitted_topic_ = topic;
  return Verdict::permitted;
}

bool Publisher::is_permitted(std::string_view topic) {
  if (wire::is_broker_topic(topic)) return false;
  const std::vector<std::string>& filters = terms_.principal->publish_filters;
  for (size_t tried = 0; tried < filters.size(); ++tried) {
    if (wire::matches(filters[likely_filter_], topic)) return true;
    likely_filter_ = (likely_filter_ + 1) % filters.size();
  }
  return false;
}

void Publisher::refuse_live(Verdict verdict, std::string_view topic, Instant now) {
  if (now < next_refusal_) return;
  next_refusal_ = now + std::chrono::seconds(1);
  wire::Error error = publish_error(verdict, *terms_.principal);
  error.topic = topic.substr(0, wire::kMaxTopicBytes);
  outbox_.add_error(error, wire::Severity::non_fatal);
}

}  // namespace pssp::network
