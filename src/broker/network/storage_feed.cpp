#include "broker/network/storage_feed.h"

#include <algorithm>

namespace pssp::network {

void StorageFeed::add_ack(messages::SessionId session, const messages::Ack& ack) {
  if (!commands_.empty() && commands_.back().session == session) {
    auto* last = std::get_if<messages::Ack>(&commands_.back().action);
    if (last != nullptr && last->subscription_id == ack.subscription_id &&
        last->first_delivery_id + last->count == ack.first_delivery_id &&
        ack.count <= UINT32_MAX - last->count) {
      last->count += ack.count;
      return;
    }
  }
  add_command(session, ack);
}

void StorageFeed::flush() {
  link_.commands.flush();
  link_.publishes.flush();
  // Behind a full pipe the batch of commands goes on growing, so that the backlog is a few large ones.
  if (!publishes_.publishes.empty() || (!commands_.empty() && !link_.commands.is_backed_up())) send();
}

void StorageFeed::begin_publishes() {
  publishes_.publishes.reserve(last_publishes_);
  publishes_.contents.reserve(last_content_bytes_);
}

void StorageFeed::send() {
  if (!commands_.empty()) link_.commands.add(std::exchange(commands_, {}));
  if (!publishes_.publishes.empty()) {
    last_publishes_ = publishes_.publishes.size();
    last_content_bytes_ = std::min(publishes_.contents.size(), 2 * messages::kPublishBatchBytes);
    link_.publishes.add(std::exchange(publishes_, {}));
  }
  link_.publishes.ring();
}

}  // namespace pssp::network
