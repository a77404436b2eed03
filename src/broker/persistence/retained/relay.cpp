#include "broker/persistence/retained/relay.h"

#include "broker/persistence/retained/walk.h"
#include "broker/persistence/store/checksum.h"

namespace pssp::retained {

bool Relay::publish(ValuePtr message, Now now, std::function<void()> done) {
  std::optional<Values::Serial> serial;
  if (message->record().traits.retain && !values_.is_erased(*message)) {
    if (!values_.has_room_for(values_.growth_by(message->record()))) return false;
    values_.set(message, now);
    serial = values_.last_serial();
  }
  waiting_.push_back({std::move(message), serial, std::move(done)});
  return true;
}

bool Relay::is_any_core_backed_up() const {
  for (size_t core = 0; core < outbox_.cores(); ++core) {
    if (outbox_.is_backed_up(core)) return true;
  }
  return false;
}

void Relay::advance(Now now, store::Budget& budget) {
  while (!budget.is_spent() && has_work()) {
    const Waiting waiting = std::move(waiting_.front());
    waiting_.pop_front();
    const store::Record& record = waiting.message->record();
    budget.spend(store::cost::kCursorVisit);
    if (!record.posting().has_expired(now.unix_ms()) && !values_.is_erased(*waiting.message)) {
      cursors_.match(waiting.message->topic(), [&](const delivery::CursorSet::Sharers& sharers) {
        for (const auto& [id, cursor] : sharers) {
          budget.spend(store::cost::kDelivery, cursor->members().empty() ? 0 : std::ssize(record.content));
          if (!cursor->members().empty()) send_to(*cursor, waiting, now);
        }
      });
    }
    ++relayed_;
    waiting.done();
  }
}

void Relay::send_to(delivery::Cursor& cursor, const Waiting& waiting, Now now) {
  delivery::Subscription* member =
      cursor.is_group() ? choose_member(cursor, waiting.message->topic()) : cursor.members().front();
  // A subscription with an end reads the log alone.
  if (member == nullptr || member->end_offset != UINT64_MAX) return;
  if (waiting.message->record().stored_unix_ms() < member->not_before_unix_ms) return;
  if (WalkStart* start = WalkStart::of(*member)) {
    if (waiting.serial && start->began_after(*waiting.serial)) return;
    if (Walk* walk = start->walk()) {
      if (walk->queue(waiting.message)) return;
      sender_.report_drop(*member);
      warnings_.write(
          now.steady, log::Level::warning,
          "a QoS 0 message is dropped for a subscriber that is slow to take its retained values",
          {{"clientId", member->session.principal->client_id}, {"topic", waiting.message->topic()}});
      return;
    }
  }
  if (member->is_receiving()) sender_.send(*member, waiting.message, Occasion::relaying);
}

delivery::Subscription* Relay::choose_member(const delivery::Cursor& group, std::string_view topic) const {
  const std::span<delivery::Subscription* const> members = group.members();
  const uint64_t first =
      group.policy().dispatch == config::Dispatch::by_topic ? store::checksum(topic, 0) : relayed_;
  for (size_t tried = 0; tried < members.size(); ++tried) {
    delivery::Subscription* member = members[(first + tried) % members.size()];
    if (member->is_receiving()) return member;
  }
  return nullptr;
}

}  // namespace pssp::retained
