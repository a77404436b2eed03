#include "broker/network/publisher.h"

#include "broker/network/refusals.h"
#include "common/wire/topic.h"

namespace pssp::network {

Publisher::~Publisher() {
  parts_.memory.refund(unanswered_.memory_bytes());
  if (last_upload_ != 0) parts_.uploads.remove_unanswered();
}

void Publisher::join_tenant() {
  tenant_ = parts_.tenants.join(terms_);
}

bool Publisher::pay(size_t frame_bytes, const Waiter& session, Instant now) {
  is_paid_ = tenant().throttle.admit(session, frame_bytes, now);
  if (!is_paid_ && !is_throttled_) ++parts_.counters.throttles;
  is_throttled_ = !is_paid_;
  return is_paid_;
}

// An empty window always has room. So a session waits only for answers of its own, never for memory that
// others hold.
bool Publisher::has_window() const {
  if (unanswered_.messages == 0) return true;
  if (parts_.memory.is_tight() && (parts_.memory.is_spent() || unanswered_.bytes >= kTightWindowBytes))
    return false;
  const PublishQueue::Load window{terms_.max_unacked_publishes, terms_.max_unacked_bytes};
  // However many connections a principal has, it parks no more than an eighth of the budget, or one window.
  const PublishQueue::Load& parked = tenant_->share.parked();
  return unanswered_.is_below(window) &&
         (parked.is_below(window) || parked.memory_bytes() < parts_.memory.core_share_bytes() / 8);
}

Obstacle Publisher::obstacle_to_routing() {
  end_stretch();
  if (!parts_.router.has_finished(last_fan_out_)) return Obstacle::fan_out;
  if (parts_.router.is_mesh_backed_up()) return Obstacle::mesh;
  is_held_back_ = false;
  return Obstacle::none;
}

Obstacle Publisher::obstacle_to_following() {
  if (live_path_ == LivePath::router) {
    if (const Obstacle obstacle = obstacle_to_routing(); obstacle != Obstacle::none) return obstacle;
    barrier_ = parts_.router.add_barrier();
    live_path_ = LivePath::draining;
  }
  return live_path_ == LivePath::draining && !parts_.router.is_in_force(barrier_) ? Obstacle::mesh
                                                                                  : Obstacle::none;
}

Obstacle Publisher::obstacle_to_detour() {
  if (const Obstacle obstacle = obstacle_to_following(); obstacle != Obstacle::none) return obstacle;
  live_path_ = LivePath::storage;
  return obstacle_to_queueing();
}

void Publisher::end_stretch() {
  permitted_topic_ = {};
  if (const std::optional<uint64_t> fan_out = parts_.router.end_stretch()) {
    last_fan_out_ = *fan_out;
    is_held_back_ = true;
  }
}

bool Publisher::permits(std::string_view topic) {
  if (!terms_.principal->may_publish(topic, likely_filter_)) return false;
  permitted_topic_ = topic;
  return true;
}

void Publisher::queue_live(const wire::Content& content, uint32_t expiry_seconds, bool retain, Instant now) {
  queue({.session = terms_.session,
         .publish_id = 0,
         .expiry_seconds = expiry_seconds,
         .content_bytes = static_cast<uint32_t>(content.encoded.size()),
         .verdict = messages::Verdict::permitted,
         .has_headers = content.has_headers,
         .retain = retain,
         .kind = messages::PublishKind::live},
        content.encoded, now);
}

void Publisher::queue(const messages::QueuedPublish& publish, std::string_view content, Instant now) {
  parts_.publishes.add(tenant().share, publish, content, now);
  ++queued_;
  const PublishQueue::Load load{1, content.size()};
  unanswered_.add(load);
  parts_.memory.charge(load.memory_bytes());
}

void Publisher::on_upload_handled() {
  if (unanswered_.messages == 0) return;
  if (last_upload_ == 0) parts_.uploads.add_unanswered();
  last_upload_ = queued_;
}

void Publisher::on_answered(uint32_t count, uint64_t content_bytes) {
  const PublishQueue::Load load{count, content_bytes};
  PSSP_CHECK(load.messages <= unanswered_.messages && load.bytes <= unanswered_.bytes);
  unanswered_.remove(load);
  parts_.publishes.on_answered(tenant().share, load);
  parts_.memory.refund(load.memory_bytes());
  if (last_upload_ != 0 && queued_ - unanswered_.messages >= last_upload_) {
    last_upload_ = 0;
    parts_.uploads.remove_unanswered();
  }
}

void Publisher::note_refusal(const wire::Error& error, std::string_view topic, Instant now) {
  ++parts_.counters.refused;
  parts_.tenants.note_refusal(*terms_.principal, error, topic, now);
}

std::optional<wire::Error> Publisher::refuse_live(messages::Verdict verdict, std::string_view topic,
                                                  Instant now) {
  if (now < next_refusal_) {
    ++parts_.counters.refused;
    return std::nullopt;
  }
  next_refusal_ = now + std::chrono::seconds(1);
  wire::Error error = publish_error(verdict, *terms_.principal);
  note_refusal(error, topic, now);
  return error;
}

}  // namespace pssp::network
