#include "broker/network/reactor.h"

#include <algorithm>

#include "common/base/overloaded.h"

namespace pssp::network {
namespace {

constexpr size_t kEventBatchesPerTurn = 64;
constexpr size_t kOrdersPerTurn = 64;
constexpr std::chrono::seconds kStatsInterval{1};
// Looking for hoarders visits every connection.
constexpr std::chrono::milliseconds kEvictionInterval{20};

}  // namespace

Reactor::Reactor(size_t index, const io::LoopOptions& options, messages::CoreLinks& links,
                 messages::CoreLink& storage)
    : cores_(links.size()),
      control_(links.control(index)),
      storage_link_(storage),
      loop_(io::EventLoop::create(options, *links.doorbells()[index])),
      resources_(links.budget()),
      router_(links.mesh(), index, resources_),
      storage_(storage),
      surroundings_{{resources_, router_, storage_}, *loop_, control_.reports} {}

void Reactor::run() {
  while (!stopping_ || !connections_.empty()) turn();
  control_.reports.send(messages::Stopped{});
  while (control_.reports.is_backed_up()) {
    loop_->poll(kNever);
    control_.reports.flush();
  }
}

void Reactor::turn() {
  resources_.turn_output_bytes = 0;
  loop_->poll(next_deadline());
  input_remains_ = take_events();
  input_remains_ |= router_.receive();
  input_remains_ |= take_orders();
  // Before the waiting try again, since this is what makes room for them.
  storage_.flush();
  router_.flush();

  resources_.memory.settle();
  enforce_budget();
  attend_those_due();
  serve_touched();
  resources_.memory.settle();

  storage_.flush();
  router_.flush();
  control_.reports.flush();
  if (loop_->now() >= next_stats_) report_stats();
}

bool Reactor::take_events() {
  const auto handle = [this](const messages::EventBatch& batch) {
    for (const messages::Event& event : batch.events) {
      const auto found = connections_.find(event.session);
      if (found != connections_.end()) found->second->session().on_event(event, batch);
    }
  };
  for (size_t taken = 1;; ++taken) {
    const std::optional<messages::EventBatch> batch = storage_link_.events.receive();
    while (const std::optional<messages::EventBatch> answers = storage_link_.answers.receive())
      handle(*answers);
    if (!batch) return false;
    handle(*batch);
    if (taken == kEventBatchesPerTurn || resources_.is_turn_full()) return true;
  }
}

bool Reactor::take_orders() {
  for (size_t taken = 1; std::optional<messages::CoreOrder> order = control_.orders.receive(); ++taken) {
    std::visit(Overloaded{[&](std::unique_ptr<messages::Adopt>& session) { adopt(std::move(session)); },
                          [&](const messages::CutSessions& sessions) { cut(sessions); },
                          [&](const messages::StopCore& how) { stop(how); }},
               *order);
    if (taken == kOrdersPerTurn) return true;
  }
  return false;
}

void Reactor::adopt(std::unique_ptr<messages::Adopt> order) {
  const messages::SessionId id = order->terms.session;
  PSSP_CHECK(connections_.emplace(id, std::make_unique<Connection>(*order, surroundings_)).second);
  control_.reports.send(messages::Adopted{std::move(order)});
}

void Reactor::cut(const messages::CutSessions& order) {
  for (const messages::SessionId id : order.cut.sessions) {
    const auto found = connections_.find(id);
    if (found != connections_.end()) found->second->session().cut(order.cut.error);
  }
  control_.reports.send(messages::CutConfirmed{order.ticket});
}

void Reactor::stop(const messages::StopCore& order) {
  stopping_ = true;
  for (auto& [id, connection] : connections_) {
    Session& session = connection->session();
    order.storage_works ? session.wind_down(order.error) : session.abandon(order.error);
  }
}

void Reactor::attend_those_due() {
  // A different one is first each turn, so that the room in a pipe is shared.
  if (!waiting_.empty()) std::rotate(waiting_.begin(), waiting_.begin() + 1, waiting_.end());
  for (Connection* connection : waiting_) connection->attend();
  waiting_.clear();
  while (!timers_.empty() && timers_.begin()->first <= loop_->now()) {
    Connection& connection = *timers_.begin()->second;
    schedule(connection, kNever);
    connection.attend();
  }
}

void Reactor::serve_touched() {
  std::vector<Connection*>& touched = surroundings_.touched;
  // NOLINTNEXTLINE(modernize-loop-convert): a session that goes on publishing adds to the list.
  for (size_t i = 0; i < touched.size(); ++i) touched[i]->session().advance(loop_->now());
  for (Connection* connection : touched) {
    const Outbox& outbox = connection->session().outbox();
    if (outbox.is_lagging() || outbox.dropped() > 0) laggards_.insert(connection);
    connection->flush();
    file_away(*connection);
  }
  touched.clear();
}

void Reactor::file_away(Connection& connection) {
  if (connection.is_done()) {
    schedule(connection, kNever);
    laggards_.erase(&connection);
    connections_.erase(connection.session().id());
    return;
  }
  if (connection.session().is_waiting()) waiting_.push_back(&connection);
  if (const Instant deadline = connection.deadline(); deadline < connection.scheduled)
    schedule(connection, deadline);
}

void Reactor::schedule(Connection& connection, Instant when) {
  if (connection.scheduled != kNever) timers_.erase({connection.scheduled, &connection});
  connection.scheduled = when;
  if (when != kNever) timers_.emplace(when, &connection);
}

// What is on its way to the disk or to another core drains by itself. What clients hold may not, so the
// largest holders go, and only on a core whose clients hold more than its share of half the budget.
void Reactor::enforce_budget() {
  const messages::MemoryAccount& memory = resources_.memory;
  const Instant now = loop_->now();
  tight_since_ = memory.is_tight() ? std::min(tight_since_, now) : kNever;
  const auto is_over = [&] {
    return memory.is_spent() || (memory.is_tight() && now - tight_since_ >= kTightGrace);
  };
  if (!is_over() || now < next_eviction_) return;
  next_eviction_ = now + kEvictionInterval;

  std::vector<std::pair<size_t, Connection*>> holders;
  size_t total_bytes = 0;
  for (auto& [id, connection] : connections_) {
    const size_t bytes = connection->session().held_bytes();
    if (bytes > 0) holders.emplace_back(bytes, connection.get());
    total_bytes += bytes;
  }
  std::sort(holders.begin(), holders.end(), std::greater());
  const wire::Error error = wire::make_error(
      wire::code::kServerBusy, "limits.memory_budget_bytes is used up, and this connection held the most");
  for (const auto& [bytes, connection] : holders) {
    if (!is_over() || total_bytes <= memory.limit_bytes() / 2 / cores_) break;
    connection->evict(error);
    total_bytes -= bytes;
  }
}

void Reactor::report_stats() {
  next_stats_ = loop_->now() + kStatsInterval;
  if (control_.reports.is_backed_up()) return;
  busy_time_ = std::max(busy_time_, loop_->busy_time());
  messages::CoreStats stats{
      .totals = resources_.counters,
      .busy_microseconds = static_cast<uint64_t>(busy_time_ / std::chrono::microseconds(1)),
      .connections = connections_.size(),
      .paused_connections = surroundings_.paused,
      .command_queue_depth = storage_link_.commands.depth(),
      .publish_queue_depth = storage_link_.publishes.depth(),
      .event_queue_depth = storage_link_.events.depth(),
      .mesh_queue_depth = router_.inbound_depth()};
  absl::erase_if(laggards_, [&](Connection* connection) {
    const Session& session = connection->session();
    const messages::SlowSubscriber entry{session.id(), session.outbox().backlog_bytes(),
                                         session.outbox().dropped()};
    if (!session.is_open() || (entry.queued_bytes == 0 && entry.dropped == 0)) return true;
    stats.slowest.push_back(entry);
    return false;
  });
  std::sort(stats.slowest.begin(), stats.slowest.end(),
            [](const messages::SlowSubscriber& a, const messages::SlowSubscriber& b) {
              return std::tie(a.queued_bytes, a.dropped) > std::tie(b.queued_bytes, b.dropped);
            });
  stats.slowest.resize(std::min(stats.slowest.size(), messages::kSlowestReported));
  control_.reports.send(std::move(stats));
}

Instant Reactor::next_deadline() const {
  if (input_remains_) return loop_->now();
  return std::min(next_stats_, timers_.empty() ? kNever : timers_.begin()->first);
}

}  // namespace pssp::network
