#pragma once

#include <deque>

#include "broker/network/core.h"
#include "broker/network/pssp/session.h"
#include "unit/broker/network/frames.h"

// Cores without threads, sockets or a clock: a test decides who takes a turn, and who reads.
namespace pssp::network::test {

struct Client final : SessionHost {
  Client(messages::Terms terms, const Services& services, const Instant& clock)
      : now(clock), session(std::move(terms), services, *this, clock) {}

  void attend() override {}
  void on_ended(std::string_view why, std::string /*detail*/) override { reason = why; }

  void send(std::string_view bytes) {
    session.input().append(bytes);
    session.on_input(now);
  }

  void take_output() {
    session.complete_output();
    Outbox& outbox = session.outbox();
    if (session.holds_output()) return;
    unread.append(outbox.staged());
    outbox.hand_over(outbox.staged().size());
    if (!reads || unread.empty()) return;
    session.on_sent(unread.size(), now);
    take_frames(unread, frames);
  }

  // The code of the fatal error that was its last frame, or "".
  std::string fatal_code() const {
    if (frames.empty() || frames.back().type != FrameType::error || frames.back().flags == 0) return "";
    return frames.back().json().string("code");
  }

  const Instant& now;
  Session session;
  bool reads = true;
  ByteBuffer unread;
  std::vector<Frame> frames;
  std::string reason;
};

struct ManualCore {
  ManualCore(size_t index, messages::CoreLinks& links, io::Doorbell& persistence)
      : link(*links.doorbells()[index], persistence),
        resources(links.budget()),
        router(links.mesh(), index, resources),
        storage(link) {}

  void turn() {
    resources.turn_output_bytes = 0;
    router.receive();
    router.flush();
    storage.flush();
    for (Client& client : clients) client.session.advance(client.now);
    for (Client& client : clients) client.take_output();
    resources.memory.settle();
    router.flush();
    storage.flush();
  }

  void tell(const messages::EventBatch& batch) {
    for (const messages::Event& event : batch.events) {
      for (Client& client : clients) {
        if (client.session.id() == event.session) client.session.on_event(event, batch);
      }
    }
  }

  // Plays the persistence thread, and keeps what it was sent.
  void answer_all() {
    storage.flush();
    messages::EventBatch events;
    while (const auto batch = link.publishes.receive()) {
      for (const messages::QueuedPublish& queued : batch->publishes)
        answer(publishes.emplace_back(queued), events);
    }
    while (auto batch = link.commands.receive()) {
      for (messages::Command& command : *batch) answer(commands.emplace_back(std::move(command)), events);
    }
    tell(events);
  }

  template <typename Action>
  std::vector<Action> commands_of() const {
    std::vector<Action> found;
    for (const messages::Command& command : commands) {
      if (const auto* action = std::get_if<Action>(&command.action)) found.push_back(*action);
    }
    return found;
  }

  messages::CoreLink link;
  Resources resources;
  Router router;
  StorageFeed storage;
  Services services{resources, router, storage};
  std::deque<Client> clients;
  std::vector<messages::Command> commands;
  std::vector<messages::QueuedPublish> publishes;
};

struct Rig {
  explicit Rig(size_t count = 1, uint64_t budget_bytes = 1024 * kMiB) : links(count, doorbell, budget_bytes) {
    for (size_t index = 0; index < count; ++index) cores.emplace_back(index, links, doorbell);
  }

  Client& connect(size_t core = 0) { return connect(core, terms_for(++last_session)); }
  Client& connect(size_t core, messages::Terms terms) {
    return cores[core].clients.emplace_back(std::move(terms), cores[core].services, now);
  }

  // With the subscription ID 1, and its SUBACK read.
  Client& subscriber(std::string_view filter, size_t core = 0) {
    Client& client = connect(core);
    client.send(subscribe(1, filter));
    settle();
    REQUIRE(client.frames.size() == 1);
    client.frames.clear();
    return client;
  }

  // Enough turns for any exchange to end.
  void settle() {
    for (int round = 0; round < 6; ++round) {
      for (ManualCore& core : cores) {
        core.answer_all();
        core.turn();
      }
    }
  }

  Instant now = Instant() + std::chrono::hours(1);
  messages::SessionId last_session = 0;
  io::Doorbell doorbell;
  messages::CoreLinks links;
  std::deque<ManualCore> cores;
};

}  // namespace pssp::network::test
