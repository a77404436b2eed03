#include "broker/persistence/engine.h"

#include "common/base/log.h"
#include "common/base/overloaded.h"

namespace pssp::persistence {
namespace {

// The budget of one turn. Delivering also gets an operation for each message that was just stored, so that
// subscribers keep up with publishers however large the commits are.
constexpr int64_t kTurnOperations = 8192;
constexpr int64_t kTurnBytes = 2 * kMiB;
// How often to look whether the cores have let go of rows, while reading waits for that.
constexpr auto kMemoryPoll = std::chrono::milliseconds(2);

}  // namespace

Engine::Engine(delivery::Settings settings, messages::StorageLinks& links, messages::MemoryBudget& memory,
               Now now, const store::Options& options)
    : settings_(std::move(settings)),
      links_(links),
      memory_(memory),
      now_(now),
      store_(settings_->storage.sqlite_path, options) {}

std::unique_ptr<push::Notifier> Engine::make_notifier() {
  if (!settings_->push.enabled) return nullptr;
  const auto reply = [this](messages::Ticket ticket, json::Object result) {
    links_.replies.send(messages::Done{ticket, std::move(result)});
  };
  return std::make_unique<push::Notifier>(store_, settings_, cursors_, reply, now_);
}

void Engine::start_serving() {
  store_.database.checkpoint();
  store_.database.preallocate();
  presence_.report_all_offline(store_, values_);
  mqtt_.load();
  // On a full disk nothing is stored before a later round has done this.
  std::ignore = values_.save_all();
  // What a crash has left is freed while the broker serves, but the first publish should not wait for files.
  keep_up_files();
  store_.wait_until([this] { return !store_.files.is_making_files(); });
}

// Files grow with the log, so that a small broker takes little disk and a busy one seldom needs a new file.
void Engine::keep_up_files() {
  store_.files.keep_up(now_, std::min(4 * store_.log.bytes(), settings_->retention.max_bytes / 16),
                       store_.log.begin());
}

void Engine::turn(Now now) {
  now = now_ = store_.lifetimes.advance(now);
  take_finished_io();

  // Every part is set aside at the start, so that no kind of work can starve another.
  const size_t stored = std::exchange(stored_in_turn_, 0);
  store::Budget budget(kTurnOperations + stored, kTurnBytes);
  store::Budget first_deliveries = budget.part(16);
  store::Budget commands = budget.part(2);
  store::Budget requests = budget.part(4);
  store::Budget saving = budget.part(2);
  store::Budget mqtt_saving = budget.part(2);
  store::Budget background = budget.part(8);
  store::Budget deliveries = budget.part(1);

  // What has gathered goes to the disk first, so that the disk works while this thread delivers.
  ingest_.commit();
  // The answers go out at once, with as many deliveries as cost them no time to speak of.
  if (stored > 0) dispatcher_.dispatch(now, first_deliveries);
  outbox_.flush();

  take_input(commands);
  ingest_.commit();
  mqtt_saver_.step(now, mqtt_saving);
  store_.committer.advance();
  deliver(deliveries);
  outbox_.flush();
  mqtt_saver_.step(now, mqtt_saving);  // For the packet IDs that delivering has given.

  take_requests(requests);
  upkeep_.save_cursors(now, saving);
  keep_up(background);
  end_turn();
}

void Engine::take_finished_io() {
  store_.disk.poll();
  store_.committer.advance();
  for (const store::CursorId id : store_.rows.take_woken()) {
    if (delivery::Cursor* cursor = cursors_.find(id)) exchange_.wake(*cursor);
  }
}

void Engine::on_stored(std::span<const store::Posting> postings) {
  stored_in_turn_ += postings.size();
  dispatcher_.offer(postings);
  if (push_) push_->on_stored(postings, now_);
}

// Publishes are taken first and stored last, so that a command which was sent before one is applied before
// it.
void Engine::take_input(store::Budget& budget) {
  std::vector<messages::PublishBatch> batches;
  size_t room_bytes = ingest_.room_bytes();
  for (size_t idle_cores = 0; idle_cores < links_.cores.size() && room_bytes > 0;) {
    next_core_ = (next_core_ + 1) % links_.cores.size();
    messages::CoreLink& core = *links_.cores[next_core_];
    // A core that does not take its answers holds up its own publishes. One that has stopped takes none.
    std::optional<messages::PublishBatch> batch =
        core.answers.is_backed_up() && !is_stopping_ ? std::nullopt : core.publishes.receive();
    idle_cores = batch ? 0 : idle_cores + 1;
    if (!batch) continue;
    room_bytes -= std::min(room_bytes, Ingest::bytes_of(*batch));
    batches.push_back(std::move(*batch));
  }
  has_publishes_left_ = room_bytes == 0;

  store::Budget for_parked = budget.part(2);
  commands_.apply_parked(now_, for_parked);
  for (const auto& core : links_.cores) {
    // What arrives meanwhile rings the doorbell, and has the next turn.
    for (size_t waiting = core->commands.depth(); waiting > 0; --waiting) {
      messages::CommandBatch batch = core->commands.receive().value();
      for (messages::Command& command : batch) commands_.take(std::move(command), now_, budget);
    }
  }
  for (messages::PublishBatch& batch : batches) {
    for (size_t i = 0; commands_.has_parked() && i < batch.publishes.size(); ++i)
      commands_.apply_parked(batch.publishes[i].session, now_);
    ingest_.gather(std::move(batch));
  }
  store::Budget for_mqtt = budget.part(2);
  mqtt_.step(for_mqtt);
  // An acknowledgement that is parked was still in time.
  if (commands_.has_parked()) return;
  store::Budget for_timers = budget.part(1);
  exchange_.run_timers(now_, for_timers);
}

// A walk that ends lets its cursor send, and a relayed message may have waited for one that a cursor has.
void Engine::deliver(store::Budget& budget) {
  store::Budget for_walks = budget.part(4);
  walks_.advance(now_, for_walks);
  store::Budget for_relay = budget.part(2);
  store::Budget for_cursors = budget.part(relay_.has_work() ? 2 : 1);
  dispatcher_.dispatch(now_, for_cursors);
  relay_.advance(now_, for_relay);
}

void Engine::take_requests(store::Budget& budget) {
  links_.replies.flush();
  if (!is_stopping_) {
    store::Budget for_due_work = budget.part(2);
    manager_.step(now_, for_due_work);
  }
  while (const std::optional<messages::ControlRequest> request = links_.requests.receive()) {
    handle(*request, budget);
    has_requests_left_ = budget.is_spent();
    if (has_requests_left_) return;
  }
  has_requests_left_ = false;
}

void Engine::keep_up(store::Budget& budget) {
  const auto step = [&budget](auto job) {
    store::Budget part = budget.part(2);
    job(part);
  };
  step([this](store::Budget& part) { letters_.step(now_, part); });
  step([this](store::Budget& part) { values_.step(now_, part); });
  if (!values_.needs_log_kept(now_)) {
    step([this](store::Budget& part) { retention_.step(now_, part); });
    step([this](store::Budget& part) { sweeper_.step(now_, part); });
  }
  if (store_.compactor.is_idle()) store_.compactor.pack_next(now_);
  step([this](store::Budget& part) { store_.compactor.step(part); });
  step([this](store::Budget& part) { backup_.step(now_, part); });
  if (push_) step([this](store::Budget& part) { push_->tick(now_, part); });
  upkeep_.run(now_, budget);
}

// What the turn has made possible is started before the thread sleeps.
void Engine::end_turn() {
  store_.writer.keep_up();
  ingest_.commit();
  keep_up_files();
  store_.committer.advance();
  outbox_.flush();

  store_.rows.trim();
  memory_.refund(charged_bytes_);
  charged_bytes_ = store_.rows.held_bytes();
  memory_.charge(charged_bytes_);
  memory_.settle();
  dispatcher_.set_memory_tight(charged_bytes_ > 0 && memory_.is_tight());
  // Commits may be waiting for compaction, and they hold memory themselves, so its reads never wait.
  if (charged_bytes_ == 0 || !memory_.is_spent() || !store_.compactor.is_idle()) store_.rows.start_reads();
  store_.database.checkpoint_if_due();
}

Instant Engine::next_deadline() const {
  const bool has_work_now = has_requests_left_ || (has_publishes_left_ && ingest_.room_bytes() > 0) ||
                            commands_.has_parked() || store_.committer.has_due_action() ||
                            store_.compactor.has_step_ready() || walks_.has_work() || relay_.has_work();
  if (has_work_now) return {};
  return std::min({dispatcher_.next_deadline(), ingest_.next_deadline(), letters_.next_deadline(),
                   retention_.next_deadline(now_), sweeper_.next_deadline(), upkeep_.next_deadline(),
                   backup_.next_deadline(), values_.next_deadline(now_), mqtt_.next_deadline(),
                   mqtt_saver_.next_deadline(), manager_.next_deadline(now_),
                   push_ ? push_->next_due() : kNever,
                   charged_bytes_ > 0 && memory_.is_tight() ? now_.steady + kMemoryPoll : kNever});
}

void Engine::handle(const messages::ControlRequest& request, store::Budget& budget) {
  budget.spend(std::holds_alternative<messages::Manage>(request) ? store::cost::kTransaction
                                                                 : store::cost::kSearch);
  std::visit(
      Overloaded{
          [&](const messages::FindPrincipal& find) {
            std::optional<auth::Principal> found = store_.principals.find(find.client_id);
            links_.replies.send(messages::PrincipalFound{
                find.session, found ? std::make_shared<const auth::Principal>(std::move(*found)) : nullptr});
          },
          [&](const messages::Admit& admit) { reply_when_durable(sessions_.admit(admit, now_)); },
          [&](const messages::Abandon& abandon) { sessions_.abandon(abandon.session, now_); },
          [&](const messages::Manage& action) {
            const auto* wakes = std::get_if<messages::WakeOperation>(&action.action);
            if (wakes == nullptr) return reply_when_durable(manage(action, now_));
            std::optional<wire::Outcome> outcome =
                push_ ? push_->handle_wake_operation(action.ticket, *wakes, now_) : push::disabled_error();
            if (outcome) links_.replies.send(messages::Done{action.ticket, std::move(*outcome)});
          },
          [&](const messages::Reconfigure& change) {
            settings_ = change.config;
            exchange_.reconfigure();
          },
          [&](const messages::Stop&) { is_stopping_ = true; },
      },
      request);
}

void Engine::reply_when_durable(messages::ControlReply reply) {
  replies_.push_back(std::move(reply));
  store_.committer.when_durable([this] {
    if (auto* admitted = std::get_if<messages::Admitted>(&replies_.front())) sessions_.complete(*admitted);
    links_.replies.send(std::move(replies_.front()));
    replies_.pop_front();
  });
}

bool Engine::save_progress() {
  return cursors_.save_all() && values_.save_all() && mqtt_saver_.save_all() && (!push_ || push_->save());
}

// Stop follows the cores' last batches, so a turn that begins after it and leaves nothing behind has seen
// them all.
void Engine::stop(Now now) {
  is_stopping_ = true;
  backup_.stop();
  for (turn(now); has_publishes_left_ || has_requests_left_ || commands_.has_parked() || ingest_.is_busy();
       turn(now)) {
    if (!store_.disk.is_idle()) store_.disk.wait();
    now.steady += std::chrono::milliseconds(1);  // So that what waits for a retry gets one.
  }
  store_.wait_until_idle();
  if (!save_progress())
    log::warning(
        "the disk is full, so the last acknowledgements were not saved: those messages will come again");
  store_.committer.sync_soon();
  store_.wait_until_idle();
  outbox_.flush();
  store_.database.finish();
}

messages::StorageStats& Engine::stats() {
  stats_.bytes = store_.log.bytes();
  stats_.topics = store_.log.topics().count();
  stats_.cursors = cursors_.durable();
  stats_.retained_values = values_.entries().size();
  stats_.retained_bytes = values_.bytes();
  return stats_;
}

}  // namespace pssp::persistence
