#include "broker/network/pssp/publisher.h"

#include "broker/network/pssp/answers.h"
#include "common/wire/topic.h"

namespace pssp::network {

using messages::Verdict;

Publisher::Publisher(const messages::Terms& terms, SessionParts& parts, SendQueue& queue)
    : terms_(terms),
      memory_(parts.memory),
      counters_(parts.counters),
      router_(parts.router),
      publishes_(parts.publishes),
      uploads_(parts.uploads),
      queue_(queue),
      tenant_(parts.tenants.join(terms)) {}

Publisher::~Publisher() {
  memory_.refund(unanswered_.memory_bytes());
  if (last_upload_ != 0) uploads_.remove_unanswered();
}

bool Publisher::pay(const wire::FrameHeader& header, const Waiter& session, Instant now) {
  is_paid_ = tenant_->throttle.admit(session, wire::kFrameHeaderBytes + header.body_bytes, now);
  if (!is_paid_ && !is_throttled_) ++counters_.throttles;
  is_throttled_ = !is_paid_;
  return is_paid_;
}

// An empty window always has room. So a session waits only for answers of its own, never for memory that
// others hold.
bool Publisher::has_window() const {
  if (unanswered_.messages == 0) return true;
  if (memory_.is_tight() && (memory_.is_spent() || unanswered_.bytes >= kTightWindowBytes)) return false;
  const PublishQueue::Load window{terms_.max_unacked_publishes, terms_.max_unacked_bytes};
  // However many connections a principal has, it parks no more than an eighth of the budget, or one window.
  const PublishQueue::Load& parked = tenant_->share.parked();
  return unanswered_.is_below(window) &&
         (parked.is_below(window) || parked.memory_bytes() < memory_.core_share_bytes() / 8);
}

Obstacle Publisher::obstacle_to_routing() {
  end_stretch();
  if (!router_.has_finished(last_fan_out_)) return Obstacle::fan_out;
  if (router_.is_mesh_backed_up()) return Obstacle::mesh;
  is_held_back_ = false;
  return Obstacle::none;
}

void Publisher::end_stretch() {
  permitted_topic_ = {};
  if (const std::optional<uint64_t> fan_out = router_.end_stretch()) {
    last_fan_out_ = *fan_out;
    is_held_back_ = true;
  }
}

void Publisher::publish(const wire::Publish& publish, size_t frame_bytes, Instant now) {
  is_paid_ = false;
  tenant_->published.add({1, frame_bytes});
  ++counters_.messages_in;
  const Verdict verdict = judge(publish);
  const bool permitted = verdict == Verdict::permitted;
  if (!permitted) ++counters_.refused;

  if (publish.publish_id == 0) {
    if (!permitted) return refuse_live(verdict, publish.content.topic, now);
    if (!router_.publish(publish.content)) is_held_back_ = true;
    return;
  }
  const std::string_view content = permitted ? publish.content.encoded : std::string_view();
  publishes_.add(tenant_->share,
                 {terms_.session, publish.publish_id, publish.expiry_seconds,
                  static_cast<uint32_t>(content.size()), verdict, publish.content.has_headers},
                 content, now);
  ++queued_;
  const PublishQueue::Load load{1, content.size()};
  unanswered_.add(load);
  memory_.charge(load.memory_bytes());
}

void Publisher::on_upload_handled() {
  if (unanswered_.messages == 0) return;
  if (last_upload_ == 0) uploads_.add_unanswered();
  last_upload_ = queued_;
}

void Publisher::on_answered(uint32_t count, uint64_t content_bytes) {
  const PublishQueue::Load load{count, content_bytes};
  PSSP_CHECK(load.messages <= unanswered_.messages && load.bytes <= unanswered_.bytes);
  unanswered_.remove(load);
  publishes_.on_answered(tenant_->share, load);
  memory_.refund(load.memory_bytes());
  if (last_upload_ != 0 && queued_ - unanswered_.messages >= last_upload_) {
    last_upload_ = 0;
    uploads_.remove_unanswered();
  }
}

Verdict Publisher::judge(const wire::Publish& publish) {
  const std::string_view topic = publish.content.topic;
  const bool is_known = !topic.empty() && topic == permitted_topic_;
  if (!is_known && !wire::is_valid_topic(topic)) return Verdict::invalid_topic;
  if (publish.has_reserved_header) return Verdict::reserved_header;
  if (!is_known && !terms_.principal->may_publish(topic, likely_filter_)) return Verdict::not_authorized;
  permitted_topic_ = topic;
  return Verdict::permitted;
}

void Publisher::refuse_live(Verdict verdict, std::string_view topic, Instant now) {
  if (now < next_refusal_) return;
  next_refusal_ = now + std::chrono::seconds(1);
  wire::Error error = publish_error(verdict, *terms_.principal);
  error.topic = topic.substr(0, wire::kMaxTopicBytes);
  queue_.add_error(error, wire::Severity::non_fatal);
}

}  // namespace pssp::network
