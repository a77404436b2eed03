#pragma once

#include <deque>

#include "broker/network/core.h"
#include "broker/network/pssp/session.h"
#include "unit/broker/network/frames.h"

// Cores without threads, sockets or a clock: a test decides who takes a turn, and who reads.
namespace pssp::network::test {

struct Client final : SessionHost {
  Client(messages::Terms terms, SessionParts& parts, const Instant& clock)
      : now(clock), work(parts.work), session(std::move(terms), parts, *this, clock) {}

  void attend() override {}
  void on_ended(std::string_view why, std::string /*detail*/) override { reason = why; }

  void send(std::string_view bytes) {
    work.begin_stage();
    session.input().append(bytes);
    session.on_input(now);
  }

  // Its socket takes one piece in each turn, and no more while it does not read.
  void take_output() {
    session.complete_output();
    SendQueue& queue = session.send_queue();
    queue.take_due_bytes();
    if (session.holds_output()) return;
    read();
    const size_t bytes = std::min(queue.unsealed_bytes(), queue.sealing_room());
    queue.take(bytes, [&](std::string_view part) { stream.append(part); });
    queue.on_sealed(bytes, bytes);
    unread_bytes += bytes;
    read();
  }

  void read() {
    if (!reads || unread_bytes == 0) return;
    session.on_sent(std::exchange(unread_bytes, 0), now);
    keeps_frames ? take_frames(stream, frames) : stream.clear();
  }

  // The code of the fatal error that was its last frame, or "".
  std::string fatal_code() const {
    if (frames.empty() || frames.back().type != FrameType::error || frames.back().flags == 0) return "";
    return frames.back().json().string("code");
  }

  const Instant& now;
  WorkBudget& work;
  PsspSession session;
  bool reads = true;
  bool keeps_frames = true;
  size_t unread_bytes = 0;
  ByteBuffer stream;
  std::vector<Frame> frames;
  std::string reason;
};

struct ManualCore {
  ManualCore(size_t index, messages::CoreLinks& links, io::Doorbell& persistence, const Instant& clock)
      : now(clock),
        link(*links.doorbells()[index], persistence),
        parts(index, links.budget(), links.mesh(), link) {}

  // The reactor's turn, in which every client counts as touched.
  void turn() {
    parts.work.begin_turn();
    parts.router.receive();
    parts.advance_fan_outs(has_senders);
    parts.flush();
    parts.resume_waiting(now);
    parts.work.begin_stage();
    for (Client& client : clients) client.session.advance(now);
    for (Client& client : clients) client.take_output();
    parts.work.begin_stage();
    parts.publishes.send_parked(now);
    parts.flush();
  }

  void tell(const messages::EventBatch& batch) {
    for (const messages::Event& event : batch.events) {
      for (Client& client : clients) {
        if (client.session.id() == event.session) client.session.on_event(event, batch, now);
      }
    }
  }

  // Plays the persistence thread, and keeps what it was sent.
  void answer_all() {
    parts.storage.flush();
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

  const Instant& now;
  messages::CoreLink link;
  SessionParts parts;
  std::deque<Client> clients;
  std::vector<messages::Command> commands;
  std::vector<messages::QueuedPublish> publishes;
  bool has_senders = false;  // Stands for the reactor's line of senders.
};

struct Rig {
  explicit Rig(size_t count = 1, uint64_t budget_bytes = 1024 * kMiB) : links(count, doorbell, budget_bytes) {
    for (size_t index = 0; index < count; ++index) cores.emplace_back(index, links, doorbell, now);
  }

  Client& connect(size_t core = 0) { return connect(core, terms_for(++last_session)); }
  Client& connect(size_t core, messages::Terms terms) {
    return cores[core].clients.emplace_back(std::move(terms), cores[core].parts, now);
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

  // As many of the same, on core 0.
  std::vector<Client*> subscribers(size_t count, std::string_view filter) {
    std::vector<Client*> clients(count);
    for (Client*& client : clients) {
      client = &connect();
      client->send(subscribe(1, filter));
    }
    settle();
    for (Client* client : clients) client->frames.clear();
    return clients;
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
