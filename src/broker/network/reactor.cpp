#include "broker/network/reactor.h"

#include <malloc.h>

#include <algorithm>
#include <thread>

#include "common/base/overloaded.h"

namespace pssp::network {
namespace {

constexpr size_t kOrdersPerTurn = 64;
constexpr std::chrono::seconds kStatsInterval{1};
// What the line of senders may seal in one turn. It is more than a stage may add, so that the line drains.
constexpr size_t kSendersTurnBytes = 2 * WorkBudget::kStageBytes;
// What each of them may seal however long the line is, since smaller writes cost more for each byte.
constexpr size_t kLeastSenderBytes = 64 * kKiB;

}  // namespace

Reactor::Reactor(size_t index, const io::LoopOptions& options, messages::CoreLinks& links,
                 messages::CoreLink& storage, Duration stall_grace)
    : control_(links.control(index)),
      storage_link_(storage),
      loop_(io::EventLoop::create(options, *links.doorbells()[index])),
      parts_(index, links.budget(), links.mesh(), storage),
      answers_(storage.answers, parts_.work),
      events_(storage.events, parts_.work, &answers_),
      memory_guard_(parts_.memory, parts_.uploads, stall_grace),
      last_stats_(loop_->now()) {}

void Reactor::run() {
  while (!stopping_ || !connections_.empty()) turn();
  control_.reports.send(messages::Stopped{});
  while (control_.reports.is_backed_up()) {
    loop_->poll(kNever);
    control_.reports.flush();
  }
}

template <typename Step>
void Reactor::stage(Step step) {
  parts_.work.begin_stage();
  work_remains_ |= step();
}

void Reactor::turn() {
  Router& router = parts_.router;
  parts_.work.begin_turn();
  loop_->poll(next_deadline());
  const Instant now = loop_->now();
  work_remains_ = false;

  stage([&] { return take_events(answers_); });
  stage([&] { return take_events(events_); });
  stage([&] { return router.receive(); });
  parts_.advance_fan_outs(!agenda_.senders.empty());
  stage([&] { return take_orders(); });
  // Flushing makes room in the pipes, so it comes before those that wait for room try again.
  parts_.flush();

  memory_guard_.watch(connections_, now);
  loop_->read_sparingly(memory_guard_.is_scarce(now));
  parts_.resume_waiting(now);
  stage([&] { return attend_those_due(); });
  serve_touched();
  stage([&] { return parts_.publishes.send_parked(now); });

  parts_.flush();
  if (now >= next_stats_) {
    next_stats_ = now + kStatsInterval;
    report_stats();
    give_back_memory();
  }
  control_.reports.flush();
  // On a shared CPU, a commit would otherwise wait out this thread's time slice at each of its steps.
  if (!agenda_.senders.empty() && parts_.publishes.is_in_a_hurry(now)) std::this_thread::yield();
}

Instant Reactor::next_deadline() const {
  if (work_remains_ || !agenda_.senders.empty() || parts_.router.has_fan_outs() ||
      parts_.uploads.has_relieved()) {
    return loop_->now();
  }
  return std::min({next_stats_, agenda_.timers.next_deadline(), parts_.tenants.next_deadline(),
                   parts_.router.next_deadline(), memory_guard_.next_deadline()});
}

bool Reactor::take_events(EventReader& reader) {
  return reader.read([&](const messages::Event& event, const messages::EventBatch& batch) {
    if (Connection* connection = find(event.session))
      connection->session().on_event(event, batch, loop_->now());
  });
}

bool Reactor::take_orders() {
  for (size_t taken = 1; std::optional<messages::CoreOrder> order = control_.orders.receive(); ++taken) {
    std::visit(Overloaded{[&](std::unique_ptr<messages::Adopt>& session) { adopt(std::move(session)); },
                          [&](const messages::CutSessions& sessions) { cut(sessions); },
                          [&](const messages::ChangeGrants& change) { change_grants(change); },
                          [&](const messages::InspectPrincipal& question) { inspect(question); },
                          [&](const messages::StopCore& how) { stop(how); }},
               *order);
    if (taken == kOrdersPerTurn) return true;
  }
  return false;
}

void Reactor::adopt(std::unique_ptr<messages::Adopt> order) {
  const messages::SessionId id = order->terms.session;
  auto connection = std::make_unique<Connection>(*order, parts_, *loop_, agenda_, control_.reports);
  PSSP_CHECK(connections_.emplace(id, std::move(connection)).second);
  control_.reports.send(messages::Adopted{std::move(order)});
}

void Reactor::cut(const messages::CutSessions& order) {
  for (const messages::SessionId id : order.cut.sessions) {
    if (Connection* connection = find(id)) connection->session().cut(order.cut.error);
  }
  control_.reports.send(messages::CutConfirmed{order.ticket});
}

void Reactor::change_grants(const messages::ChangeGrants& order) {
  for (const messages::SessionId id : order.sessions) {
    if (Connection* connection = find(id)) connection->session().change_grants(order.principal);
  }
  control_.reports.send(messages::CutConfirmed{order.ticket});
}

void Reactor::inspect(const messages::InspectPrincipal& order) {
  control_.reports.send(parts_.tenants.inspect(order));
}

void Reactor::stop(const messages::StopCore& order) {
  stopping_ = true;
  for (auto& [id, connection] : connections_) {
    Session& session = connection->session();
    order.storage_works ? session.stop(order.error) : session.abandon(order.error);
  }
}

bool Reactor::attend_those_due() {
  for (; !parts_.work.is_spent(); parts_.work.spend(WorkBudget::kJsonCost)) {
    if (!awaited_changes_.empty() && parts_.router.is_in_force(awaited_changes_.top().first)) {
      if (Connection* connection = find(awaited_changes_.top().second)) connection->attend();
      awaited_changes_.pop();
    } else if (const std::optional<Connection*> connection = agenda_.timers.take_due(loop_->now())) {
      (*connection)->attend();
    } else {
      return false;
    }
  }
  return true;
}

void Reactor::serve_touched() {
  std::vector<Connection*>& touched = agenda_.touched;
  parts_.work.begin_stage();
  // NOLINTNEXTLINE(modernize-loop-convert): a session that goes on publishing adds to the list.
  for (size_t i = 0; i < touched.size(); ++i) touched[i]->advance();
  for (Connection* connection : touched) connection->prepare_output();
  choose_senders();
  // Serving the touched may have removed what others wait for, and nothing would wake the core for those.
  work_remains_ |= !touched.empty() && !parts_.waiting_room.empty();
  for (Connection* connection : touched) {
    connection->flush();
    file_away(*connection);
  }
  touched.clear();
}

// A publish waits for the end of a turn both on its way in and on its way out. So long turns, which seal and
// send at less cost, are only for when nobody is in a hurry. Even a short one takes twice what was added.
size_t Reactor::senders_turn_bytes() const {
  if (!parts_.publishes.is_in_a_hurry(loop_->now())) return kSendersTurnBytes;
  return std::clamp(2 * parts_.work.spent_in_turn(), kLeastSenderBytes, kSendersTurnBytes);
}

void Reactor::choose_senders() {
  io::Line<Connection>& senders = agenda_.senders;
  if (senders.empty()) return;
  const size_t turn_bytes = senders_turn_bytes();
  const size_t each_bytes = std::max(turn_bytes / senders.size(), kLeastSenderBytes);
  size_t total_bytes = 0;
  for (size_t count = 0; count < WorkBudget::kStageSockets; ++count) {
    if (senders.empty() || total_bytes >= turn_bytes) return;
    total_bytes += senders.front().allow_sending(each_bytes);
  }
}

void Reactor::file_away(Connection& connection) {
  const messages::SessionId id = connection.session().id();
  if (connection.is_done()) {
    laggards_.erase(&connection);
    connections_.erase(id);
    return;
  }
  const SendQueue& queue = connection.session().send_queue();
  if (queue.is_lagging() || queue.unsealed_bytes() > 0 || queue.dropped() > 0) laggards_.insert(&connection);
  if (const std::optional<ChangeNumber> change = connection.take_awaited_change()) {
    awaited_changes_.emplace(*change, id);
  }
}

void Reactor::report_stats() {
  using std::chrono::microseconds;
  if (control_.reports.is_backed_up()) return;
  busy_time_ = std::max(busy_time_, loop_->busy_time());
  messages::CoreStats stats{
      .totals = parts_.counters,
      .busy_microseconds = static_cast<uint64_t>(busy_time_ / microseconds(1)),
      .connections = connections_.size(),
      .paused_connections = agenda_.paused,
      .command_queue_depth = storage_link_.commands.depth(),
      .publish_queue_depth = storage_link_.publishes.depth(),
      .event_queue_depth = storage_link_.events.depth(),
      .mesh_queue_depth = parts_.router.inbound_depth(),
      .slowest = find_slowest(),
      .interval_microseconds = static_cast<uint64_t>((loop_->now() - last_stats_) / microseconds(1))};
  last_stats_ = loop_->now();
  parts_.tenants.report(stats);
  control_.reports.send(std::move(stats));
}

std::vector<messages::SlowSubscriber> Reactor::find_slowest() {
  std::vector<messages::SlowSubscriber> slowest;
  absl::erase_if(laggards_, [&](Connection* connection) {
    const Session& session = connection->session();
    const messages::SlowSubscriber entry{session.id(), session.send_queue().backlog_bytes(),
                                         session.send_queue().dropped()};
    if (!session.is_open() || (entry.queued_bytes == 0 && entry.dropped == 0)) return true;
    slowest.push_back(entry);
    return false;
  });
  const size_t count = std::min(slowest.size(), messages::kSlowestReported);
  std::ranges::partial_sort(
      slowest, slowest.begin() + static_cast<ptrdiff_t>(count), std::greater(),
      [](const messages::SlowSubscriber& each) { return std::pair(each.queued_bytes, each.dropped); });
  slowest.resize(count);
  return slowest;
}

// By itself, glibc returns only the end of a heap to the system.
void Reactor::give_back_memory() {
  if (!memory_guard_.take_time_to_give_back(loop_->now(), parts_.input_buffers.spare_bytes())) return;
  parts_.input_buffers.clear();
  parts_.send_queues.buffers.clear();
  loop_->buffers().clear();
  malloc_trim(0);
}

Connection* Reactor::find(messages::SessionId id) const {
  const auto found = connections_.find(id);
  return found != connections_.end() ? found->second.get() : nullptr;
}

}  // namespace pssp::network
