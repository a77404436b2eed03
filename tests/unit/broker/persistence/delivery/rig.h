#pragma once

#include <doctest/doctest.h>

#include <deque>
#include <map>
#include <set>

#include "broker/persistence/delivery/exchange.h"
#include "common/base/text.h"
#include "unit/broker/persistence/delivery/test_store.h"

namespace pssp::test {

// A session with what it has been sent and has not answered.
struct Client : delivery::Session {
  struct Held {
    uint32_t subscription_id;
    uint64_t delivery_id;
    store::Offset offset;
    uint16_t attempt;
  };

  std::vector<store::Offset> offsets() const {
    std::vector<store::Offset> all;
    all.reserve(held.size());
    for (const Held& delivery : held) all.push_back(delivery.offset);
    return all;
  }

  std::deque<Held> held;
  size_t received = 0;
  uint64_t earned_credit = 0;
  uint32_t last_subscription_id = 0;
};

// An Exchange over a real store, with two cores that are played by the test, and a clock that is moved by
// hand.
class DeliveryRig : public TestStore {
 public:
  using Offsets = std::vector<store::Offset>;

  static constexpr int64_t kTurnOperations = 8192;
  static constexpr int64_t kTurnBytes = 2 * kMiB;

  struct Wish {
    std::string group;
    uint32_t window = 16;
    uint64_t window_bytes = 4 * kMiB;
    uint8_t qos = 1;
    bool from_start = false;
  };

  DeliveryRig() {
    config_.limits.subscriptions_per_principal = config_.limits.cursors_per_principal = UINT32_MAX;
    restart();
  }

  void configure(const config::Group& group) {
    config_.groups = {group};
    settings_ = std::make_shared<config::Config>(config_);
    exchange->reconfigure();
  }

  // As after a clean stop.
  void restart() {
    if (exchange) {
      for (Client& client : clients) exchange->end_all(client, false, now);
      REQUIRE(cursors->save_all());
      store.wait_until_idle();
    }
    exchange.reset();
    dispatcher.reset();
    settings_ = std::make_shared<config::Config>(config_);
    cursors.emplace(store, settings_, now);
    dispatcher.emplace(store.log.topics(), *cursors, outbox_, stats, now);
    exchange.emplace(store, settings_, *cursors, *dispatcher, outbox_, stats);
  }

  Client& connect(uint32_t core = 0) {
    Client& client = clients.emplace_back();
    client.recipient = {clients.size(), core};
    auth::Principal principal;
    principal.id = std::ssize(clients);
    // An administrator may take any broadcast for which it has no other grant.
    principal.kind = auth::Kind::administrator;
    principal.subscribe_filters = {"#"};
    principal.grants = {{"jobs/+", ""}, {"jobs/+", "g"}};
    client.principal = std::make_shared<auth::PackedPrincipal>(principal);
    return client;
  }

  // The next turn confirms it.
  Client& subscribe(Client& client, const std::string& filter, const Wish& wish) {
    wire::Subscribe request{++client.last_subscription_id, filter, wish.qos, "worker", wish.group};
    request.earliest_if_new = wish.from_start;
    request.max_inflight = wish.window;
    request.max_inflight_bytes = wish.window_bytes;
    store::Budget unlimited = store::Budget::unlimited();
    exchange->subscribe(client, request, now, unlimited);
    store.database.checkpoint_if_due();
    return client;
  }

  // A new member of the group "g" on "jobs/+", which has been sent what there is for it.
  Client& join(uint32_t window = 16) {
    Client& member = subscribe(connect(), "jobs/+", {.group = "g", .window = window});
    settle();
    return member;
  }

  void publish(const std::string& topic, size_t count = 1, size_t payload_bytes = 1) {
    publish(std::vector(count, topic), payload_bytes);
  }
  void publish(const std::vector<std::string>& topics, size_t payload_bytes = 1) {
    dispatcher->offer(append(topics, std::string(payload_bytes, 'x')));
  }

  // These two answer the delivery at `index` among those that the client holds.
  void acknowledge(Client& client, size_t index = 0) {
    const Client::Held held = take(client, index);
    exchange->apply(client, messages::Ack{held.subscription_id, 1, held.delivery_id}, now);
  }
  void refuse(Client& client, size_t index = 0, uint32_t delay_ms = 0) {
    const Client::Held held = take(client, index);
    exchange->apply(client, messages::Nack{held.subscription_id, delay_ms, held.delivery_id, true}, now);
  }
  void acknowledge_all(Client& client) {
    while (!client.held.empty()) acknowledge(client);
  }
  void lose(Client& client) {
    exchange->end_all(client, true, now);
    client.held.clear();
  }

  // As a core does once the socket has taken everything: it keeps back anything less than a quarter.
  void return_credit(Client& client) {
    if (client.earned_credit < messages::kDeliveryCreditBytes / 4) return;
    exchange->apply(client, messages::Credit{std::exchange(client.earned_credit, 0)}, now);
  }

  // Returns how many deliveries the cores took.
  size_t turn() {
    store::Budget budget(kTurnOperations, kTurnBytes);
    exchange->run_timers(now, budget);
    store.wait_until_idle();
    dispatcher->dispatch(now, budget);
    finish_reads();
    size_t deliveries = 0;
    outbox_.flush();
    for (uint32_t core = 0; core < links_.cores.size(); ++core) {
      if (stalled_cores.contains(core)) continue;
      while (const auto batch = links_.cores[core]->events.receive()) deliveries += read(*batch);
    }
    outbox_.flush();
    return deliveries;
  }

  // Returns how many turns it took until there was nothing to do, which measures the budget that was spent.
  size_t settle() {
    size_t turns = 0;
    do {
      turn();
      ++turns;
      REQUIRE(turns < 1000);
    } while (dispatcher->next_deadline() <= now.steady);
    return turns;
  }

  void pass(Duration time) {
    now.steady += time;
    settle();
  }

  void back_up(uint32_t core) {
    stalled_cores.insert(core);
    while (!outbox_.is_backed_up(core)) links_.cores[core]->events.send({});
  }

  delivery::Backlog& group_backlog() { return cursors->find({0, "jobs/+", "g"})->backlog(); }
  Offsets dead() { return {group_backlog().dead().begin(), group_backlog().dead().end()}; }

 private:
  // As between two turns of the engine, on a disk that is quick.
  void finish_reads() {
    store.rows.trim();
    store.rows.start_reads();
    store.wait_until_idle();
    for (const store::CursorId id : store.rows.take_woken()) {
      if (delivery::Cursor* cursor = cursors->find(id)) exchange->wake(*cursor);
    }
  }

  static Client::Held take(Client& client, size_t index) {
    const Client::Held held = client.held.at(index);
    client.held.erase(client.held.begin() + static_cast<ptrdiff_t>(index));
    return held;
  }

  size_t read(const messages::EventBatch& batch) {
    for (const messages::Event& event : batch.events) {
      const auto* run = std::get_if<messages::Deliveries>(&event.what);
      if (run == nullptr) continue;
      Client& client = clients.at(event.session - 1);
      client.earned_credit += run->cost_bytes;
      client.received += run->count;
      for (const messages::Delivery& delivery : std::span(batch.deliveries).subspan(run->first, run->count)) {
        const wire::DeliveryStamp& stamp = delivery.stamp;
        client.held.push_back({run->subscription_id, stamp.delivery_id, stamp.offset, stamp.attempt});
      }
    }
    return batch.deliveries.size();
  }

  config::Config config_;
  delivery::Settings settings_;
  io::Doorbell doorbell_;
  messages::StorageLinks links_{doorbell_, std::vector(2, &doorbell_)};
  delivery::Outbox outbox_{links_.cores, store.committer};

 public:
  Now now{Instant(std::chrono::hours(1)), 1};
  messages::StorageStats stats;
  std::set<uint32_t> stalled_cores;
  std::optional<delivery::CursorSet> cursors;
  std::optional<delivery::Dispatcher> dispatcher;
  std::optional<delivery::Exchange> exchange;
  std::deque<Client> clients;  // They die before the dispatcher, as sessions do.
};

}  // namespace pssp::test
