#include "simulation/simulation.h"

#include <algorithm>

#include "common/base/overloaded.h"
#include "simulation/broker.h"
#include "simulation/clients.h"
#include "simulation/model.h"
#include "simulation/steward.h"

namespace pssp::test {
namespace {

using namespace std::chrono_literals;
using Fault = FaultyDisk::Fault;

constexpr auto kAckTimeout = 3s;
constexpr uint64_t kBusyTopics = 24;

// So small that a short run crosses every boundary.
store::Options sizes_for(const Scenario& scenario) {
  store::Options sizes = tiny_sizes();
  sizes.min_file_bytes = 16 * kKiB;
  sizes.max_file_bytes = 32 * kKiB;
  sizes.large_write_bytes = 256;
  sizes.counter_pages_per_close = scenario.seed % 2;
  return sizes;
}

class Simulation {
 public:
  Simulation(const Scenario& scenario, Coverage& coverage)
      : scenario_(scenario),
        coverage_(coverage),
        random_(scenario.seed),
        broker_(scenario.seed, sizes_for(scenario), [this] { read_log(); }) {}

  void run() {
    set_up();
    const uint64_t operations_before = broker_.disk.operations();
    if (const auto& fault = scenario_.single_fault)
      broker_.disk.plan(fault->first, operations_before + fault->second);
    const bool has_faults = scenario_.has_random_faults && !one_in(3);
    for (int i = 0; i < scenario_.turns; ++i) {
      if (has_faults) plan_faults();
      survive([&] {
        if (i == scenario_.erase_at_turn) steward_.erase("busy/0");
        busy_turn();
      });
    }
    coverage_.disk_operations += broker_.disk.operations() - operations_before;
    broker_.disk.cancel_plan();
    broker_.disk.set_full(false);
    broker_.clock_error = {};
    coverage_.erasures_finished += steward_.erasures_finished();
    drain();
  }

 private:
  uint64_t below(uint64_t bound) { return random_() % bound; }
  bool one_in(uint64_t odds) { return below(odds) == 0; }

  // ---- The broker

  void set_up() {
    broker_.config->retention.max_bytes =
        scenario_.max_bytes.value_or(one_in(4) ? kMiB : 12 * kKiB + below(24 * kKiB));
    broker_.config->retention.max_age = one_in(3) ? 20s : 1000h;
    broker_.config->retention.when_full = one_in(3) ? config::WhenFull::refuse : config::WhenFull::evict;
    broker_.config->retention.carry_over_bytes = below(2 * kKiB);
    broker_.config->groups = {
        {"turns", config::Dispatch::round_robin, kAckTimeout, 8s, static_cast<uint32_t>(below(4))},
        {"ordered", config::Dispatch::by_topic, kAckTimeout, 8s, static_cast<uint32_t>(below(4))}};
    is_curated_ = !scenario_.erase_at_turn && one_in(2);
    // One age is shorter than the general limit, and one may be longer.
    if (is_curated_ && !one_in(3))
      broker_.config->retention.rules = {
          {"busy/1", 5s}, {"quiet/device1/+", 1000h, true}, {"busy/2", {}, true}};
    if (scenario_.single_fault && scenario_.single_fault->first == Fault::no_space) has_met_full_disk_ = true;
    broker_.start();
    provision({"publisher", "u", auth::Kind::service, {"#"}});
    provision({"viewer", "u", auth::Kind::service, {}, {"+/#"}, {{"+/#", ""}}});
    provision(
        {"worker", "u", auth::Kind::worker, {}, {"busy/+"}, {{"busy/+", "turns"}, {"busy/+", "ordered"}}});
    model_.accounts()["turns"] = {"turns", "busy/+", "turns"};
    model_.accounts()["ordered"] = {"ordered", "busy/+", "ordered", true};
    for (const char* worker : {"a", "b", "c"}) {
      for (const char* group : {"turns", "ordered"}) readers_.push_back({"worker", worker, group});
    }
    // Two readers for each of these cursors, so that they take it from each other.
    for (const char* client_id : {"device0", "device1", "viewer", "device0", "viewer"}) {
      readers_.push_back({client_id, "w", client_id});
    }
    ensure_devices();
  }

  template <typename Action>
  void survive(Action action) {
    try {
      action();
      expect(!broker_.disk.has_failed(), "the broker went on after a failed write or sync");
    } catch (const store::StorageError& error) {
      expect(broker_.disk.has_failed(), "storage failed by itself: ", error.what());
      restart(true);
    }
  }

  void restart(bool crashed) {
    ++coverage_.restarts;
    if (is_running_) {
      const store::Store& store = broker_.engine().store();
      coverage_.restarts_while_erasing += static_cast<uint64_t>(store.erasures.reach() > 0);
      coverage_.restarts_while_compacting += static_cast<uint64_t>(!store.compactor.is_idle());
      coverage_.topics_retired += store.log.topics().retirements();
    }
    is_running_ = false;
    broker_.kill();
    if (crashed) model_.crashed();
    for (Publisher& publisher : publishers_) publisher.session = 0;
    for (Reader& reader : readers_) reader.now = {};
    survive([&] {
      broker_.start();
      is_running_ = true;
      steward_.note_restart();
    });
  }

  void plan_faults() {
    if (!broker_.disk.has_plan() && one_in(25)) {
      const auto fault = static_cast<Fault>(below(4));
      broker_.disk.plan(fault, broker_.disk.operations() + 1 + below(20));
      has_met_full_disk_ |= fault == Fault::no_space;
    }
    if (one_in(50)) broker_.disk.set_full(is_full_ = true);
    has_met_full_disk_ |= is_full_;
    if (is_full_ && one_in(25)) broker_.disk.set_full(is_full_ = false);
    if (one_in(150)) {
      broker_.disk.strike(Fault::power_loss);
      restart(true);
    }
  }

  void stop_cleanly() {
    for (Reader& reader : readers_) disconnect(reader, true);
    turn();
    broker_.engine().stop(broker_.now);
    // A full disk is the one thing that may keep a clean stop from saving.
    restart(broker_.engine().cursors().unsaved() > 0);
  }

  // A few of the broker's turns within one instant, so that the disk is often left with work in hand.
  void turn() {
    broker_.turn();
    read_events();
    for (Reader& reader : readers_) {
      reader.now.is_draining = reader.now.has_unsubscribed;
      reader.now.is_overdue = false;
    }
    if (one_in(10)) {
      broker_.back_up(below(SimulatedBroker::kCores));
      do broker_.turn();
      while (one_in(2));
      read_events();
      broker_.turn();  // What the broker had to hold back arrives before any time passes.
    }
    while (!one_in(3)) broker_.turn();
    if (one_in(8)) check_backlog_counts();
    read_events();
  }

  void pass(Duration time) {
    broker_.pass(time);
    for (Reader& reader : readers_) {
      auto& held = reader.now.held;
      if (reader.client_id != "worker" || held.empty() ||
          broker_.now.steady - held.begin()->second.since < kAckTimeout)
        continue;
      for (auto& [id, delivery] : held) delivery.may_be_taken_back = true;
      reader.now.is_overdue = true;
    }
  }

  void read_log() {
    store::Log& log = broker_.log();
    expect(log.end() >= model_.end(), "committed messages are gone from offset ", log.end());
    // A crash can undo a removal, but not what the cursors were told of it.
    retained_from_ = std::max(retained_from_, log.begin());
    while (model_.end() < log.end()) {
      const store::RowPtr row = broker_.engine().store().rows.read_now(model_.end());
      expect(row != nullptr, "offset ", model_.end(), " cannot be read");
      model_.stored(row->record(model_.end()), broker_.config->retention);
      coverage_.dead_letters += static_cast<uint64_t>(model_.at(model_.end() - 1).topic.starts_with('$'));
    }
  }

  // The running count that metrics and retention use must equal a count from scratch.
  void check_backlog_counts() {
    for (const auto& [id, cursor] : broker_.engine().cursors().by_id()) {
      delivery::Budget budget(INT64_MAX);
      cursor->backlog().measure(budget);
      // The feed would leave out what the cursor has forfeited, where a retried dead letter may lie.
      std::vector<store::Posting> all;
      for (store::Offset from = 1; from < cursor->feed().end();)
        from = broker_.log().scan(cursor->key().filter, from, 64, all);
      const auto owed =
          std::count_if(all.begin(), all.end(), [&, &backlog = cursor->backlog()](const auto& posting) {
            return backlog.owes(posting) && !broker_.engine().store().lifetimes.lapse_of(posting);
          });
      expect(std::cmp_equal(owed, cursor->backlog().measured().messages), "cursor ", id, " counts ",
             cursor->backlog().measured().messages, " but is owed ", owed);
    }
  }

  // ---- Principals

  void manage(decltype(messages::Manage::action) action) {
    // The broker cuts sessions at once, but says which only when that is on disk.
    const auto* provision = std::get_if<messages::Provision>(&action);
    const std::string client_id = provision != nullptr
                                      ? provision->spec.client_id
                                      : std::get<messages::DeletePrincipal>(action).client_id;
    for (Reader& reader : readers_) reader.now.may_have_ended |= reader.client_id == client_id;
    const auto done = std::get<messages::Done>(
        broker_.ask(messages::Manage{0, "test", std::move(action)}, [this] { turn(); }));
    for (Reader& reader : readers_) {
      if (std::count(done.cut.sessions.begin(), done.cut.sessions.end(), reader.now.session) > 0)
        disconnect(reader, true);
    }
  }

  void provision(auth::PrincipalSpec spec) { manage(messages::Provision{std::move(spec), "hash", true}); }

  // Whether a deletion or creation that crashed took effect is read from the database.
  void ensure_devices() {
    for (const char* name : {"device0", "device1"}) {
      const std::string filter = concat("quiet/", name, name == std::string_view("device0") ? "" : "/#");
      if (!broker_.engine().store().principals.find(name) || one_in(100)) {
        provision({name, "u", auth::Kind::device, {}, {filter}, {{filter, ""}}});
      }
      const std::optional<auth::Principal> device = broker_.engine().store().principals.find(name);
      if (!device || std::exchange(device_ids_[name], device->id) == device->id) continue;
      model_.accounts()[name] = {name, filter, "", false, device->first_offset, device->first_offset};
    }
  }

  messages::SessionId log_in(const std::string& client_id, const std::string& producer_id) {
    const std::optional<messages::Admitted> admitted =
        broker_.log_in(client_id, producer_id, [this] { turn(); });
    return admitted ? admitted->session : 0;
  }

  // ---- Publishers

  void compose(Publisher& publisher, std::string topic, uint32_t expiry_seconds) {
    const uint64_t id = ++publisher.last_publish_id;
    const bool retain = is_curated_ && one_in(8);
    // The part before the space is long enough to be searched for in the files.
    std::string payload = concat("msg-", publisher.producer_id, id, ' ', std::string(below(150), 'x'));
    if (retain) payload += Model::kRetainMark;
    publisher.unacknowledged.push_back({id, std::move(topic), std::move(payload), expiry_seconds, retain});
  }

  std::string random_topic() {
    if (one_in(12)) return one_in(2) ? "quiet/device0" : concat("quiet/device1/", below(3));
    return concat("busy/", one_in(2) ? below(2) : below(kBusyTopics));
  }

  void send_publishes(Publisher& publisher) {
    if (publisher.session == 0) {
      publisher.session = log_in("publisher", publisher.producer_id);
      publisher.published_on_session = publisher.sent_through = 0;
    }
    for (const Publisher::Unacknowledged& message : publisher.unacknowledged) {
      if (message.publish_id <= publisher.sent_through) continue;
      broker_.publish(publisher.session, message.publish_id, message.topic, message.payload,
                      message.expiry_seconds, message.retain);
      publisher.sent_through = message.publish_id;
      ++publisher.published_on_session;
    }
  }

  void on_event(Publisher& publisher, const messages::EventBatch& batch, const messages::Event& event) {
    if (const auto* refused = std::get_if<messages::PublishRefused>(&event.what)) {
      expect(
          refused->verdict == messages::Verdict::disk_full || refused->verdict == messages::Verdict::log_full,
          "a publish was refused with verdict ", static_cast<int>(refused->verdict));
      publisher.sent_through = refused->publish_id - 1;
      ++coverage_.refused_as_full;
    }
    const auto* stored = std::get_if<messages::PublishesStored>(&event.what);
    if (stored == nullptr) return;
    for (const auto& [publish_id, sequence] :
         std::span(batch.receipts).subspan(stored->first, stored->count)) {
      expect(publish_id == publisher.unacknowledged.front().publish_id, "PUBACK out of order");
      coverage_.duplicates += static_cast<uint64_t>(sequence == 0);
      model_.publish_acknowledged(publisher.unacknowledged.front().payload, sequence);
      publisher.unacknowledged.pop_front();
    }
  }

  // ---- Readers

  void connect(Reader& reader) {
    reader.now = {.session = log_in(reader.client_id, ""), .window = static_cast<uint32_t>(1 + below(6))};
    if (reader.now.session == 0) return;
    // Whoever has this cursor may lose it some turns before it hears of that.
    for (Reader& other : readers_) {
      if (&other == &reader || other.account != reader.account || other.worker_id != reader.worker_id)
        continue;
      other.now.may_have_ended = true;
    }
    wire::Subscribe request{1, "+/#", 1, reader.worker_id};
    request.max_inflight = reader.now.window;
    request.max_inflight_bytes = one_in(4) ? 200 : kMiB;
    const auto account = model_.accounts().find(reader.account);
    if (reader.account == "viewer" && (account == model_.accounts().end() || one_in(10))) {
      for (Reader& other : readers_) {
        if (&other != &reader && other.account == reader.account) disconnect(other, true);
      }
      // Until SUBACK, the cursor may be at either place.
      model_.accounts().erase(reader.account);
      const store::Offset offset = 1 + below(model_.end());
      request.from = {wire::Position::Kind::offset, offset};
      reader.now.moves_to = offset;
    } else {
      request.filter = account->second.filter;
      request.share_group = account->second.group;
    }
    broker_.command(reader.now.session, messages::Subscribe{std::make_unique<wire::Subscribe>(request)});
  }

  void disconnect(Reader& reader, bool clean) {
    if (reader.now.session != 0)
      broker_.command(reader.now.session, messages::SessionEnded{0, clean, "test"});
    reader.now = {};
  }

  void acknowledge(Reader& reader, uint64_t delivery_id) {
    const Reader::Held held = reader.now.held.extract(delivery_id).mapped();
    Model::Account& account = model_.accounts().at(reader.account);
    account.acknowledged.insert(held.offset);
    broker_.command(reader.now.session, messages::Ack{1, 1, delivery_id});
    // An acknowledgement counts for certain only if it is in time, and for a message that retention has not
    // taken.
    const bool is_in_time = !held.may_be_taken_back && !reader.now.may_have_ended;
    if (is_in_time && held.offset >= retained_from_ &&
        !model_.at(held.offset).may_have_lapsed(broker_.now.unix_ms()))
      account.surely_settled.insert(held.offset);
    std::erase_if(reader.now.unconfirmed_gaps, [&](const auto& gap) {
      if (gap.first >= delivery_id) return false;
      account.confirm(gap.second);
      account.may_repeat_gaps |= !is_in_time;
      return true;
    });
  }

  void act(Reader& reader, uint64_t diligence) {
    Reader::Connection& connection = reader.now;
    broker_.command(connection.session, messages::Credit{std::exchange(connection.unsent_bytes, 0)});
    for (const auto& [delivery_id, held] : std::map(connection.held)) {
      if (below(100) >= diligence) continue;
      if (diligence == 100 || !one_in(6)) {
        acknowledge(reader, delivery_id);
      } else if (one_in(3)) {
        broker_.command(connection.session, messages::Wait{1, delivery_id});
      } else {
        const auto delay_ms = static_cast<uint32_t>(one_in(2) ? 0 : below(2000));
        broker_.command(connection.session, messages::Nack{1, delay_ms, delivery_id, !one_in(4)});
        connection.held.erase(delivery_id);
      }
    }
  }

  void on_delivery(Reader& reader, const messages::Delivery& delivery) {
    Reader::Connection& connection = reader.now;
    const Model::Account& account = model_.accounts().at(reader.account);
    const wire::DeliveryStamp& stamp = delivery.stamp;
    // A crash or a full disk can stop a removal after the group has forfeited the segment. Its gap shows
    // that.
    store::Offset owed_from = std::max(retained_from_, account.gap_through + 1);
    if (account.by_topic) {
      const delivery::Cursor* group =
          broker_.engine().cursors().find({store::CursorKey::kGroup, account.filter, account.group});
      owed_from = std::max(owed_from, group->gap().through + 1);
    }
    model_.delivered(account, delivery, owed_from, broker_.now.unix_ms());
    expect(stamp.delivery_id == ++connection.last_delivery_id, "delivery IDs do not count up");
    expect(!connection.is_draining, account.name, " got a delivery while draining");
    if (account.group.empty()) {
      expect(connection.held.size() < connection.window, account.name, " got more than its window");
      expect(stamp.redelivered || stamp.offset > std::exchange(connection.last_first_delivery, stamp.offset),
             account.name, " got offset ", stamp.offset, " out of order");
    }
    for (const Reader& other : readers_) {
      // A delivery that was taken back at once may arrive after the one that replaced it, from another core.
      if (other.account != reader.account || connection.is_overdue || connection.may_have_ended) continue;
      for (const auto& [id, held] : other.now.held) {
        const bool competes = account.by_topic ? model_.at(held.offset).topic == model_.at(stamp.offset).topic
                                               : held.offset == stamp.offset;
        expect(!competes || held.may_be_taken_back || other.now.may_have_ended, account.name, " got offset ",
               stamp.offset, " while offset ", held.offset, " was out");
      }
    }
    connection.held[stamp.delivery_id] = {stamp.offset, broker_.now.steady, connection.is_overdue};
    ++coverage_.deliveries;
    coverage_.redeliveries += static_cast<uint64_t>(stamp.redelivered);
    coverage_.carried_deliveries += static_cast<uint64_t>(stamp.offset < retained_from_);
    coverage_.thinned_deliveries += static_cast<uint64_t>(broker_.log().segment_at(stamp.offset).is_thinned);
  }

  void on_gap(Reader& reader, const messages::Gap& gap) {
    Model::Account& account = model_.accounts().at(reader.account);
    const config::Retention& retention = broker_.config->retention;
    expect(gap.reason != messages::Gap::Reason::damaged, account.name, " has a gap from damage");
    reader.now.unconfirmed_gaps.emplace_back(reader.now.last_delivery_id, gap);
    if (gap.reason == messages::Gap::Reason::erased) {
      account.erased_through = std::max(account.erased_through, gap.through_offset);
      ++coverage_.erasure_gaps;
      return;
    }
    const bool has_aged = model_.at(gap.through_offset).aged_unix_ms <= broker_.now.unix_ms();
    expect(account.group.empty() || retention.when_full == config::WhenFull::evict || has_aged, account.name,
           " lost work under when_full = refuse");
    account.gap_through = std::max(account.gap_through, gap.through_offset);
    ++coverage_.gaps;
  }

  void open_viewers_account(store::Offset start) {
    Model::Account account{"viewer", "+/#", "", false, start, std::max(start, retained_from_)};
    for (store::Offset offset = start; offset < model_.end(); ++offset) {
      if (model_.at(offset).may_have_lapsed(broker_.now.unix_ms())) account.excused.insert(offset);
    }
    model_.accounts()[account.name] = account;
  }

  void on_event(Reader& reader, const messages::EventBatch& batch, const messages::Event& event) {
    std::visit(Overloaded{
                   [&](const messages::Deliveries& run) {
                     reader.now.unsent_bytes += run.cost_bytes;
                     for (uint32_t i = 0; i < run.count; ++i)
                       on_delivery(reader, batch.deliveries[run.first + i]);
                   },
                   [&](const messages::Gap& gap) { on_gap(reader, gap); },
                   [&](const messages::Subscribed&) {
                     if (reader.now.moves_to) open_viewers_account(*reader.now.moves_to);
                     reader.now.moves_to.reset();
                   },
                   [&](const messages::Refused& refused) {
                     coverage_.takeovers +=
                         static_cast<uint64_t>(refused.error->code == wire::code::kSubscriptionTakenOver);
                     disconnect(reader, true);
                   },
                   [&](const messages::Unsubscribed&) { disconnect(reader, true); },
                   [](const auto&) {},
               },
               event.what);
  }

  void read_events() {
    const std::vector<messages::EventBatch> batches = broker_.take_events();
    // Cores have no order between them. Endings go first, as they came before the deliveries that they set
    // free.
    for (const bool endings : {true, false}) {
      for (const messages::EventBatch& batch : batches) {
        for (const messages::Event& event : batch.events) {
          const bool is_ending = std::holds_alternative<messages::Refused>(event.what) ||
                                 std::holds_alternative<messages::Unsubscribed>(event.what);
          if (is_ending == endings) route(batch, event);
        }
      }
    }
  }

  void route(const messages::EventBatch& batch, const messages::Event& event) {
    for (Reader& reader : readers_) {
      if (reader.now.session == event.session) on_event(reader, batch, event);
    }
    steward_.on_event(batch, event);
    for (Publisher& publisher : publishers_) {
      if (publisher.session == event.session) on_event(publisher, batch, event);
    }
  }

  // ---- The two phases

  void curate() {
    if (one_in(60)) {
      const std::string filter = one_in(4) ? (one_in(2) ? "busy/+" : "quiet/#") : random_topic();
      steward_.erase(filter, one_in(3) ? std::optional(broker_.now.unix_ms() - below(5000)) : std::nullopt);
    }
    if (one_in(40)) steward_.deal_with_letters(one_in(2) ? "turns" : "ordered", !one_in(3));
    if (one_in(60)) steward_.check_values();
    // The clock leaps by ten years, for a few seconds.
    if (broker_.now.steady >= leap_ends_at_) broker_.clock_error = {};
    if (broker_.now.steady >= leap_ends_at_ + 5s && one_in(80)) {
      broker_.clock_error = 24h * 3650;
      leap_ends_at_ = broker_.now.steady + 3s;
    }
  }

  void busy_turn() {
    pass(one_in(40) ? 4s : std::chrono::milliseconds(below(300)));
    if (one_in(20)) diligence_ = one_in(3) ? below(8) : 30 + below(70);
    if (one_in(200)) return stop_cleanly();
    if (one_in(150)) manage(messages::DeletePrincipal{"device1"});
    ensure_devices();
    if (is_curated_) curate();
    steward_.check_files();

    for (Reader& reader : readers_) {
      if (reader.now.session == 0) continue;
      act(reader, diligence_);
      if (one_in(40)) {
        disconnect(reader, one_in(2));
      } else if (one_in(80)) {
        const bool drains = one_in(2);
        reader.now.has_unsubscribed = true;
        reader.now.may_have_ended |= !drains;
        broker_.command(reader.now.session, messages::Unsubscribe{1, drains, false});
      }
    }
    for (Reader& reader : readers_) {
      if (reader.now.session == 0 && one_in(reader.client_id == "worker" ? 10 : 50)) connect(reader);
    }
    for (Publisher& publisher : publishers_) {
      for (uint64_t count = publisher.unacknowledged.size() < 30 ? below(4) : 0; count > 0; --count) {
        compose(publisher, random_topic(), one_in(10) ? 1 + below(5) : 0);
      }
      send_publishes(publisher);
      if (!one_in(40)) continue;
      // Its publishes are on their way, and it will never see their PUBACKs.
      broker_.command(publisher.session,
                      messages::SessionEnded{publisher.published_on_session, false, "test"});
      publisher.session = 0;
    }
    turn();
  }

  void drain() {
    for (Reader& reader : readers_) disconnect(reader, true);
    turn();
    readers_.resize(readers_.size() - 2);
    ensure_devices();
    settle();
    // A gap is confirmed by acknowledging something after it.
    for (const char* topic : {"quiet/device0", "quiet/device1/0", "busy/0"})
      compose(publishers_[0], topic, 0);
    settle();
    for (const Reader& reader : readers_) {
      // In a group, that last message went to one member, and the gap may have gone to another.
      for (const auto& gap : reader.now.unconfirmed_gaps)
        model_.accounts().at(reader.account).confirm(gap.second);
    }
    if (has_met_full_disk_ && (is_curated_ || scenario_.erase_at_turn)) model_.met_full_disk();
    for (const auto& [name, account] : model_.accounts())
      model_.check_settled(account, broker_.now.unix_ms());
    steward_.check_at_rest(has_met_full_disk_);
  }

  void settle() {
    constexpr int kQuietTurns = 30;  // Longer than any delay.
    for (int turns = 0, quiet = 0; quiet < kQuietTurns; ++turns) {
      expect(turns < 20'000, "it does not drain");
      pass(quiet == 0 ? 1ms : 100ms);
      const uint64_t deliveries_before = coverage_.deliveries;
      for (Reader& reader : readers_) reader.now.session == 0 ? connect(reader) : act(reader, 100);
      for (Publisher& publisher : publishers_) send_publishes(publisher);
      turn();
      const bool is_publishing =
          !publishers_[0].unacknowledged.empty() || !publishers_[1].unacknowledged.empty();
      const bool is_erasing = !broker_.engine().store().erasures.pending().empty();
      quiet = coverage_.deliveries != deliveries_before ? 0 : is_publishing || is_erasing ? 1 : quiet + 1;
    }
  }

  const Scenario scenario_;
  Coverage& coverage_;
  std::mt19937_64 random_;
  Model model_;
  std::vector<Publisher> publishers_{{"p"}, {"q"}};
  std::vector<Reader> readers_;
  std::map<std::string, int64_t> device_ids_;
  store::Offset retained_from_ = 1;
  SimulatedBroker broker_;
  Steward steward_{broker_, model_, coverage_, [this] { turn(); }};
  bool is_curated_ = false;  // It has erasures, retained values and an operator, and perhaps rules.
  Instant leap_ends_at_;
  bool is_running_ = true;
  bool has_met_full_disk_ = false;
  uint64_t diligence_ = 60;  // The chance in 100 that a reader answers a delivery in a turn.
  bool is_full_ = false;
};

}  // namespace

void simulate(const Scenario& scenario, Coverage& coverage) {
  Simulation(scenario, coverage).run();
}

}  // namespace pssp::test
