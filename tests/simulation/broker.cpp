#include "simulation/broker.h"

#include "simulation/model.h"

namespace pssp::test {

SimulatedBroker::SimulatedBroker(uint64_t seed, const store::Options& sizes, std::function<void()> on_turn)
    : disk(seed), options_(sizes), on_turn_(std::move(on_turn)) {
  options_.vfs = FaultyDisk::kName;
  options_.disk = &disk;
  config->storage.sqlite_path = kPath;
  disk.create(kPath);
  store::Store::initialize(kPath, options_);
}

void SimulatedBroker::start() {
  links_ = std::make_unique<messages::StorageLinks>(doorbell_, std::vector(kCores, &doorbell_));
  engine_ = std::make_unique<persistence::Engine>(config, *links_, memory, now, options_);
  engine_->start_serving();
  on_turn_();
}

void SimulatedBroker::kill() {
  engine_.reset();
  expect(disk.operations_after_failure() == 0, "the broker wrote after a failed write or sync");
  disk.restart();
  commands_.clear();
  publishes_ = {};
}

void SimulatedBroker::pass(Duration time) {
  now.steady += time;
  now.unix_us += std::chrono::duration_cast<std::chrono::microseconds>(time).count();
}

void SimulatedBroker::publish(messages::SessionId session, uint64_t publish_id, std::string_view topic,
                              std::string_view payload, uint32_t expiry_seconds, bool retain) {
  const size_t before = publishes_.contents.size();
  wire::append_content(publishes_.contents, topic, {}, payload);
  const auto bytes = static_cast<uint32_t>(publishes_.contents.size() - before);
  publishes_.publishes.push_back(
      {session, publish_id, expiry_seconds, bytes, messages::Verdict::permitted, false, retain});
}

void SimulatedBroker::queue(messages::QueuedPublish publish, std::string_view content) {
  publish.content_bytes = static_cast<uint32_t>(content.size());
  publishes_.contents.append(content);
  publishes_.publishes.push_back(publish);
}

// All input goes through the first core's pipes, so that the caller knows the order in which it is applied.
void SimulatedBroker::turn() {
  messages::CoreLink& core = *links_->cores.front();
  if (!commands_.empty()) core.commands.send(std::exchange(commands_, {}));
  if (!publishes_.publishes.empty()) core.publishes.send(std::exchange(publishes_, {}));
  core.publishes.flush();
  const uint64_t waits_before = disk.waits();
  engine_->turn({now.steady, now.unix_us + clock_error.count()});
  expect(disk.waits() == waits_before, "a turn stood still for the disk");
  on_turn_();
}

std::vector<messages::EventBatch> SimulatedBroker::take_events() {
  std::vector<messages::EventBatch> batches;
  for (const auto& core : links_->cores) {
    for (io::Pipe<messages::EventBatch>* pipe : {&core->answers, &core->events}) {
      for (pipe->flush(); auto batch = pipe->receive(); pipe->flush()) batches.push_back(std::move(*batch));
    }
  }
  return batches;
}

void SimulatedBroker::back_up(size_t core) {
  messages::CoreLink& link = *links_->cores[core];
  while (!link.events.is_backed_up()) link.events.send({});
  while (core == 0 && !link.answers.is_backed_up()) link.answers.send({});
}

messages::ControlReply SimulatedBroker::ask(messages::ControlRequest request,
                                            const std::function<void()>& next_turn) {
  links_->requests.send(std::move(request));
  for (int turns = 0;; ++turns) {
    expect(turns < 1000, "a request is never answered");
    next_turn();
    if (std::optional<messages::ControlReply> reply = links_->replies.receive()) return std::move(*reply);
  }
}

std::optional<messages::Admitted> SimulatedBroker::log_in(const std::string& client_id,
                                                          const std::string& producer_id,
                                                          const std::function<void()>& next_turn) {
  std::optional<auth::Principal> principal = engine_->store().principals.find(client_id);
  if (!principal) return std::nullopt;
  const messages::SessionId session = ++last_session_;
  const auto core = static_cast<uint32_t>(session % kCores);
  messages::ControlReply reply = ask(
      messages::Admit{session, std::make_shared<auth::Principal>(std::move(*principal)), producer_id, core},
      next_turn);
  expect(std::holds_alternative<messages::Admitted>(reply), client_id, " was not admitted");
  return std::get<messages::Admitted>(std::move(reply));
}

}  // namespace pssp::test
