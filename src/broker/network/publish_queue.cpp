#include "broker/network/publish_queue.h"

namespace pssp::network {
namespace {

// A portion is closed once it has reached this.
constexpr PublishQueue::Load kPortion{64, 64 * kKiB};

PublishQueue::Load load_of(const messages::PublishBatch& batch) {
  return {batch.publishes.size(), batch.contents.size()};
}

}  // namespace

void PublishQueue::park(Share& share, const messages::QueuedPublish& publish, std::string_view content) {
  if (share.portions_.empty()) share.place_.join(rotation_, share);
  if (share.portions_.empty() || !load_of(share.portions_.back()).is_below(kPortion)) {
    share.portions_.emplace_back();
  }
  messages::PublishBatch& portion = share.portions_.back();
  portion.publishes.push_back(publish);
  portion.contents.append(content);
  share.parked_.add({1, content.size()});
}

void PublishQueue::on_answered(Share& share, const Load& load) {
  PSSP_CHECK(load.messages <= share.sent_.messages && load.bytes <= share.sent_.bytes);
  share.sent_.remove(load);
  sent_.remove(load);
  unanswered_.remove(load);
  if (!share.portions_.empty() && !share.place_.is_in_line()) share.place_.join(rotation_, share);
}

bool PublishQueue::send_parked(Instant now) {
  while (!rotation_.empty() && sent_.is_below(kCoreLimit) && storage_.takes_publishes()) {
    if (work_.is_spent()) return true;
    Share& share = rotation_.front();
    share.place_.leave();
    if (!has_room(share, now)) continue;  // Its next answer brings it back.
    send_portion(share);
    if (!share.portions_.empty()) share.place_.join(rotation_, share);
  }
  return false;
}

void PublishQueue::send_portion(Share& share) {
  const messages::PublishBatch& portion = share.portions_.front();
  ByteReader contents(portion.contents.view());
  for (const messages::QueuedPublish& publish : portion.publishes) {
    storage_.add_publish(publish, contents.take(publish.content_bytes));
  }
  const Load load = load_of(portion);
  share.portions_.pop_front();
  share.parked_.remove(load);
  share.sent_.add(load);
  sent_.add(load);
  work_.spend(WorkBudget::cost_of_frames(load.messages, load.bytes));
}

}  // namespace pssp::network
