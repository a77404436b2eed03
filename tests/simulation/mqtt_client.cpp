#include "simulation/mqtt_client.h"

#include <algorithm>

#include "common/base/overloaded.h"
#include "simulation/model.h"

namespace pssp::test {
namespace {

using AnswerKind = messages::MqttAnswer::Kind;

// So few that each is used again at once.
constexpr uint16_t kPacketIds = 4;

}  // namespace

// ---- Connections

void SimulatedMqttClient::connect(messages::SessionId session, const std::function<void()>& next_turn) {
  Link link{.session = session,
            .window = static_cast<uint16_t>(1 + below(5)),
            .will = concat("will of connection ", session)};
  ByteBuffer will;
  wire::append_content(will, concat("wills/", habits_.identifier), {}, link.will);
  const messages::MqttAdmit request{.terms = {.client_identifier = habits_.identifier,
                                              .origin = 1,
                                              .clean_start = !habits_.is_lasting,
                                              .session_expiry_seconds = habits_.is_lasting ? 86'400U : 0U,
                                              .window = link.window},
                                    .will = messages::Will{.content = std::string(will.view()), .qos = 1}};
  SimulatedBroker& broker = world_.broker;
  const auto principal =
      std::make_shared<auth::Principal>(broker.engine().store().principals.find("fleet").value());
  const auto core = static_cast<uint32_t>(session % SimulatedBroker::kCores);
  const messages::ControlReply reply =
      broker.ask(messages::Admit{session, principal, "", core, request}, next_turn);
  const auto* admitted = std::get_if<messages::Admitted>(&reply);
  expect(admitted != nullptr || world_.ledger.has_met_full_disk, habits_.identifier, " was not admitted");
  if (admitted == nullptr) return;
  if (is_connected()) {
    expect(admitted->replaced.sessions == std::vector{link_.session},
           "the older connection is not taken over");
    ++world_.coverage.takeovers;
    end(wire::code::kProducerTakenOver, true);
  }
  link_ = std::move(link);
  broker.command(session, messages::MqttBegin{});
}

void SimulatedMqttClient::hang_up() {
  end("connection_lost", false);
}

void SimulatedMqttClient::disconnect() {
  if (!link_.is_greeted) return;
  world_.broker.command(link_.session, messages::MqttDisconnect{false, std::nullopt});
  world_.ledger.discarded_wills.insert(link_.will);
  due_will_.clear();
  end("disconnect", true);
}

void SimulatedMqttClient::end_for_stop() {
  end(wire::code::kShuttingDown, true);
}

void SimulatedMqttClient::end(std::string_view reason, bool is_clean) {
  if (is_connected())
    world_.broker.command(link_.session, messages::SessionEnded{link_.publishes, is_clean, reason});
  link_ = {};
}

void SimulatedMqttClient::on_connack(bool is_session_present, bool has_subscription) {
  const MqttLedger& ledger = world_.ledger;
  expect(due_will_.empty() || ledger.stored.contains(due_will_) || ledger.has_met_full_disk, "the ",
         due_will_, " is not stored ahead of the next CONNACK");
  due_will_ = link_.will;
  link_.is_greeted = true;
  if (habits_.is_lasting) {
    expect(is_session_present || !has_session_, "the session of ", habits_.identifier, " is lost");
    expect(has_subscription || !owed_from_, "the subscription of ", habits_.identifier, " is lost");
  } else {
    expect(!is_session_present && !has_subscription, "a passing session was resumed");
    outgoing_.clear();
    unreleased_.clear();
    owed_from_.reset();
    handed_.clear();
    handed_values_.clear();
    subscribes_sent_ = 0;
  }
  has_session_ = true;
  for (const Outgoing& message : outgoing_) send(message);
}

void SimulatedMqttClient::subscribe() {
  if (!link_.is_greeted || owed_from_ || std::exchange(link_.has_subscribed, true)) return;
  ++subscribes_sent_;
  // An earlier SUBSCRIBE, whose answer was lost, may have brought those topics' messages already.
  if (subscribes_sent_ == 1) owed_topics_ = world_.ledger.topics_with_values;
  auto subscriptions = std::make_unique<std::vector<messages::MqttSubscription>>();
  subscriptions->push_back({.id = 1, .text = "m/#", .filter = "m/#", .qos = habits_.subscription_qos});
  world_.broker.command(link_.session, messages::MqttSubscribe{std::move(subscriptions)});
}

// ---- The network

void SimulatedMqttClient::on_event(const messages::EventBatch& batch, const messages::Event& event) {
  if (event.session != link_.session) return;
  const auto later = [this](std::function<void()> arrival) { link_.to_client.push_back(std::move(arrival)); };
  const Overloaded pass_on{
      [&](const messages::MqttBegun& begun) {
        later(
            [this, is_present = begun.is_session_present, has_subscription = !begun.subscriptions->empty()] {
              on_connack(is_present, has_subscription);
            });
      },
      [&](const messages::MqttSubscribed& subscribed) {
        expect(!subscribed.refused_ids || world_.ledger.has_met_full_disk, "a subscription was refused");
        if (subscribed.refused_ids) return hang_up();
        later([this, from = world_.ledger.payloads.size() + 1] { owed_from_ = from; });
      },
      [&](const messages::PublishesStored& stored) {
        for (const messages::Receipt& receipt :
             std::span(batch.receipts).subspan(stored.first, stored.count)) {
          world_.coverage.repeats_recognised += static_cast<uint64_t>(receipt.sequence == 0);
          later([this, packet_id = static_cast<uint16_t>(receipt.publish_id)] { on_stored(packet_id); });
        }
      },
      [&](const messages::PublishRefused& refused) {
        expect(refused.verdict == messages::Verdict::disk_full,
               "a publish was refused although there is room");
        ++world_.coverage.refused_as_full;
        end(wire::code::kStorageFull, true);
      },
      [&](const messages::MqttCompleted& completed) {
        later([this, completed] { outgoing_.erase(find_outgoing(completed.packet_id)); });
      },
      [&](const messages::Deliveries& range) {
        world_.broker.command(link_.session, messages::Credit{range.cost_bytes});
        for (const messages::Delivery& each : std::span(batch.deliveries).subspan(range.first, range.count)) {
          const wire::Content content = wire::parse_content(each.content, each.has_headers).value();
          const Incoming message{each.mqtt, each.stamp.offset, std::string(content.topic),
                                 std::string(content.payload)};
          later([this, message] { on_publish(message); });
        }
      },
      [&](const messages::MqttRelease& release) {
        later([this, release] {
          unreleased_.erase(release.packet_id);
          answer(AnswerKind::pubcomp, release.packet_id);
        });
      },
      [&](const auto&) { expect(false, habits_.identifier, " got an event of kind ", event.what.index()); },
  };
  std::visit(pass_on, event.what);
}

void SimulatedMqttClient::pass_packets() {
  for (auto* packets : {&link_.to_client, &link_.to_broker}) {
    for (uint64_t count = below(8); count > 0 && !packets->empty(); --count) {
      const std::function<void()> arrive = std::move(packets->front());
      packets->pop_front();
      arrive();
    }
  }
}

// ---- Publishing

void SimulatedMqttClient::publish() {
  const auto packet_id = static_cast<uint16_t>(1 + below(kPacketIds));
  if (!link_.is_greeted || std::ranges::count(outgoing_, packet_id, &Outgoing::packet_id) > 0) return;
  const bool retain = below(2) == 0;
  send(outgoing_.emplace_back(Outgoing{.packet_id = packet_id,
                                       .qos = static_cast<uint8_t>(below(3) == 0 ? 1 : 2),
                                       .retain = retain,
                                       .topic = retain ? concat("m/value/", below(16)) : "m/stream",
                                       .payload = concat(habits_.identifier, ++last_number_)}));
}

void SimulatedMqttClient::send(const Outgoing& message) {
  link_.to_broker.emplace_back([this, message] {
    using messages::PublishKind;
    ++link_.publishes;
    messages::QueuedPublish queued{.session = link_.session, .packet_id = message.packet_id};
    if (message.is_released) {
      queued.kind = PublishKind::release;
      return world_.broker.queue(queued, {});
    }
    queued.publish_id = link_.publishes << 16 | message.packet_id;
    queued.retain = message.retain;
    queued.kind = message.qos == 2 ? PublishKind::stored_once : PublishKind::stored;
    ByteBuffer content;
    wire::append_content(content, message.topic, {}, message.payload);
    world_.broker.queue(queued, content.view());
  });
}

std::deque<SimulatedMqttClient::Outgoing>::iterator SimulatedMqttClient::find_outgoing(uint16_t packet_id) {
  const auto found = std::ranges::find(outgoing_, packet_id, &Outgoing::packet_id);
  expect(found != outgoing_.end(), habits_.identifier, " got an answer for the free ID ", packet_id);
  return found;
}

void SimulatedMqttClient::on_stored(uint16_t packet_id) {
  const auto message = find_outgoing(packet_id);
  expect(world_.ledger.stored.contains(message->payload), message->payload,
         " is acknowledged, but not stored");
  if (message->qos == 1) {
    outgoing_.erase(message);
    return;
  }
  message->is_released = true;
  send(*message);
}

// ---- Receiving

void SimulatedMqttClient::answer(AnswerKind kind, uint16_t packet_id) {
  link_.to_broker.emplace_back([this, kind, packet_id] {
    if (kind != AnswerKind::pubrec) link_.unanswered.erase(packet_id);
    world_.broker.command(link_.session, messages::MqttAnswer{kind, 0, packet_id});
  });
}

void SimulatedMqttClient::on_publish(const Incoming& message) {
  const uint16_t packet_id = message.stamp.packet_id;
  expect(link_.is_greeted, "a message came ahead of CONNACK");
  expect(link_.unanswered.insert(packet_id).second, "the ID ", packet_id, " is out twice on one connection");
  expect(link_.unanswered.size() <= link_.window, "the window of ", habits_.identifier, " is exceeded");
  if (const auto held = unreleased_.find(packet_id); held != unreleased_.end()) {
    expect(held->second == message.payload && message.stamp.dup && message.stamp.qos == 2,
           "the unreleased ID ", packet_id, " is given to ", message.payload);
    ++world_.coverage.resends_recognised;
  } else {
    hand_over(message);
  }
  if (message.stamp.qos == 2) unreleased_.emplace(packet_id, message.payload);
  answer(message.stamp.qos == 2 ? AnswerKind::pubrec : AnswerKind::puback, packet_id);
}

void SimulatedMqttClient::hand_over(const Incoming& message) {
  const bool may_repeat = message.stamp.qos == 1 && habits_.is_lasting;
  owed_topics_.erase(message.topic);
  if (message.stamp.retain) {
    ++world_.coverage.values;
    // Each SUBSCRIBE asks for the values anew.
    const bool is_new = handed_values_.insert(message.payload).second;
    expect(is_new || may_repeat || subscribes_sent_ > 1, "the value ", message.payload, " is doubled");
    return;
  }
  expect(world_.ledger.payloads.at(message.offset - 1) == message.payload, message.payload,
         " is not what is stored");
  const bool is_new = handed_.insert(message.offset).second;
  expect(is_new || may_repeat, message.payload, " is doubled for ", habits_.identifier);
  expect(!is_new || *handed_.rbegin() == message.offset, message.payload, " is out of order for ",
         habits_.identifier);
}

bool SimulatedMqttClient::is_done() const {
  if (!link_.is_greeted || !owed_from_ || !outgoing_.empty() || !unreleased_.empty() || !owed_topics_.empty())
    return false;
  const std::vector<std::string>& payloads = world_.ledger.payloads;
  for (store::Offset offset = *owed_from_; offset <= payloads.size(); ++offset) {
    if (!payloads[offset - 1].starts_with("will") && !handed_.contains(offset)) return false;
  }
  return true;
}

}  // namespace pssp::test
