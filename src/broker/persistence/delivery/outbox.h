#pragma once

#include <deque>
#include <vector>

#include "broker/messages/storage_links.h"
#include "broker/persistence/store/committer.h"

namespace pssp::delivery {

// Where a session's events go.
struct Recipient {
  messages::SessionId session = 0;
  uint32_t core = 0;
};

// Gathers what the persistence thread has to say to each core, in order, until flush() sends it.
class Outbox {
 public:
  // Both outlive this.
  Outbox(const std::vector<std::unique_ptr<messages::CoreLink>>& links, store::Committer& committer);

  // ---- Answers to publishes

  // One more of the session's publishes is on disk.
  void acknowledge(Recipient to, messages::Receipt receipt, uint32_t content_bytes);
  template <typename Answer>
  void answer(Recipient to, Answer answer) {
    cores_[to.core].answers.events.push_back({to.session, answer});
  }

  // ---- All other events

  template <typename Event>
  void send(Recipient to, Event event) {
    cores_[to.core].events.events.push_back({to.session, std::move(event)});
  }
  // For the answer to a command, which must not speak of anything that a crash could undo. All of a session's
  // answers go this way, so that they stay in order.
  template <typename Event>
  void send_when_durable(Recipient to, Event event) {
    waiting_.emplace_back(to.core, messages::Event{to.session, std::move(event)});
    committer_.when_durable([this] {
      cores_[waiting_.front().first].events.events.push_back(std::move(waiting_.front().second));
      waiting_.pop_front();
    });
  }
  // Returns what the delivery costs in credit, which at QoS 1, and for a retained value, is at least
  // `least_cost`. `owner` keeps its content alive.
  template <typename Owner>
  uint64_t deliver(Recipient to, uint32_t subscription_id, messages::Delivery delivery,
                   const std::shared_ptr<Owner>& owner, uint64_t least_cost) {
    auto& owners = cores_[to.core].events.owners;
    if (owners.empty() || owners.back() != owner) owners.push_back(owner);
    delivery.owner = owners.size() - 1;
    return add_delivery(to, subscription_id, delivery, least_cost);
  }

  void flush();

  size_t cores() const { return cores_.size(); }
  // Whether the core has yet to make room for the events that flush() had for it. Deliveries to that core
  // must wait meanwhile, which bounds its queue. Making room rings this thread's doorbell.
  bool is_backed_up(size_t core) const {
    const messages::CoreLink& link = *cores_[core].link;
    return link.events.is_backed_up() || link.answers.is_backed_up();
  }

 private:
  struct Core {
    messages::CoreLink* link;
    messages::EventBatch answers;
    messages::EventBatch events;
  };

  uint64_t add_delivery(Recipient to, uint32_t subscription_id, const messages::Delivery& delivery,
                        uint64_t least_cost);

  store::Committer& committer_;
  std::vector<Core> cores_;
  std::deque<std::pair<uint32_t, messages::Event>> waiting_;  // Each with its core.
};

}  // namespace pssp::delivery
