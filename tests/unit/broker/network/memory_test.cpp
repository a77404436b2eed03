#include <random>

#include "unit/broker/network/rig.h"

// Memory stays within the budget, and a client that reads gets everything.
namespace pssp::network::test {
namespace {

// Takes turns until `done`, and returns the most that was ever charged to the budget.
template <typename Condition>
size_t peak_until(Rig& rig, Condition done) {
  int64_t peak = 0;
  for (int turns = 0; !done(); ++turns) {
    REQUIRE(turns < 5000);
    for (ManualCore& core : rig.cores) {
      core.answer_all();
      core.turn();
      peak = std::max(peak, rig.links.budget().used_bytes());
    }
  }
  return peak;
}

bool all_have(const std::vector<Client*>& clients, size_t frames) {
  return std::ranges::all_of(clients, [&](const Client* each) { return each->frames.size() == frames; });
}

TEST_CASE("a large message to many subscribers is held once, at either QoS") {
  constexpr size_t kBudgetBytes = 2 * kMiB;
  const std::string payload(256 * kKiB, 'x');
  for (const int qos : {0, 1}) {
    Rig rig(1, kBudgetBytes);
    const std::vector<Client*> clients = rig.subscribers(100, "news/#");
    for (Client* client : clients) client->reads = false;
    const auto row = std::make_shared<ByteBuffer>();
    wire::append_content(*row, "news/a", {}, payload);
    if (qos == 0) {
      rig.connect().send(publish("news/a", payload));
    } else {
      messages::EventBatch batch{.deliveries = {{{1}, row->view(), false}}, .owners = {row}};
      for (const Client* client : clients) {
        batch.events.push_back({client->session.id(), messages::Deliveries{1, 0, 1, payload.size()}});
      }
      rig.cores[0].tell(batch);
    }
    CHECK(peak_until(rig, [&] { return !rig.cores[0].parts.router.has_fan_outs(); }) < kBudgetBytes * 3 / 4);
    rig.settle();
    CHECK_FALSE(rig.cores[0].parts.memory.is_tight());
    CHECK(clients.back()->session.held_bytes() >= payload.size());

    for (Client* client : clients) client->reads = true;
    CHECK(peak_until(rig, [&] { return all_have(clients, 1); }) < kBudgetBytes * 3 / 4);
    for (const Client* client : clients) CHECK(client->frames[0].payload() == payload);
    CHECK(rig.links.budget().used_bytes() == 0);
    CHECK(row.use_count() == 1);
  }
}

TEST_CASE("the groups on one core share a large QoS 0 message") {
  constexpr size_t kGroups = 20;
  Rig rig(2, 2 * kMiB);
  std::vector<Client*> members;
  for (size_t group = 0; group < kGroups; ++group) {
    auth::Principal principal = tester();
    principal.grants = {{"jobs/#", "group-" + std::to_string(group)}};
    messages::Terms terms = terms_for(100 + group, principal);
    members.push_back(&rig.connect(group % 2, terms));
    members.back()->send(subscribe(1, "jobs/#"));
  }
  rig.settle();
  rig.connect().send(publish("jobs/a", std::string(256 * kKiB, 'x')));
  CHECK(peak_until(rig, [&] { return all_have(members, 2); }) < 3 * kMiB / 2);
  for (const Client* member : members) CHECK(member->frames[1].type == FrameType::message);
}

TEST_CASE("copies and references leave in order, wherever the pieces are cut") {
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the test repeats exactly.
  Rig rig;
  SendQueue& queue = rig.connect().session.send_queue();
  ByteBuffer expected;
  std::string sent;
  const auto send_piece = [&](size_t bytes) {
    bytes = std::min(bytes, queue.unsealed_bytes());
    queue.take(bytes, [&](std::string_view part) { sent += part; });
    queue.on_sealed(bytes, bytes + 20);
    queue.on_sent(bytes + 20);
  };
  for (uint64_t id = 1; id <= 600; ++id) {
    const auto content = std::make_shared<std::string>(1 + (random() % (size_t{2} << (random() % 16))), id);
    queue.add_message(
        [&](ByteBuffer& out) { wire::append_message_head(out, 7, {id}, content->size(), false); }, *content,
        content, true);
    queue.add_cost(1);
    wire::append_message(expected, 7, {id}, *content, false);
    if (random() % 8 == 0) send_piece(random() % (size_t{2} << (random() % 18)));
  }
  send_piece(SIZE_MAX);
  CHECK((sent == expected.view()));
  CHECK(queue.take_credit() == 600);
  rig.settle();
  CHECK(rig.links.budget().used_bytes() == 0);
}

TEST_CASE("simultaneous uploads wait for room, in order, and without a timeout") {
  constexpr size_t kBudgetBytes = 8 * kMiB;
  constexpr size_t kReadBytes = 16 * kKiB;
  const std::string large = publish("news/a", std::string(512 * kKiB, 'x'), 1);
  Rig rig(1, kBudgetBytes);
  std::vector<Client*> clients;
  for (int i = 0; i < 60; ++i) {
    clients.push_back(&rig.connect());
    clients.back()->send(large.substr(0, kReadBytes));
  }
  CHECK_FALSE(clients.back()->session.wants_input());

  // The upload takes much longer than a keepalive, as over a slow link.
  std::vector<size_t> sent(clients.size(), kReadBytes);
  const size_t peak = peak_until(rig, [&] {
    rig.now += std::chrono::milliseconds(500);
    for (size_t i = 0; i < clients.size(); ++i) {
      if (sent[i] >= large.size()) {
        clients[i]->send(publish("news/a", "alive"));
      } else if (clients[i]->session.wants_input()) {
        clients[i]->send(std::string_view(large).substr(sent[i], kReadBytes));
        sent[i] += kReadBytes;
      }
    }
    return rig.cores[0].publishes.size() == clients.size();
  });
  CHECK(peak < kBudgetBytes * 3 / 4);
  for (size_t i = 0; i < clients.size(); ++i) {
    CHECK(clients[i]->session.is_open());
    CHECK(rig.cores[0].publishes[i].session == clients[i]->session.id());
  }
  CHECK(clients.back()->frames.at(0).type == FrameType::paused);
}

TEST_CASE("an upload gets on even if others have spent the whole budget") {
  Rig rig(1, kMiB);
  messages::MemoryAccount others(rig.links.budget());
  others.charge(2 * kMiB);
  others.settle();
  rig.settle();
  const std::string large = publish("news/a", std::string(kMiB, 'x'), 1);
  Client& first = rig.connect();
  Client& second = rig.connect();
  for (Client* client : {&first, &second}) client->send(large.substr(0, 100));
  CHECK(first.session.wants_input());
  CHECK_FALSE(second.session.wants_input());
  first.send(large.substr(100));
  rig.settle();
  CHECK(second.session.wants_input());
}

}  // namespace
}  // namespace pssp::network::test
