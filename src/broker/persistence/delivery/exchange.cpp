#include "broker/persistence/delivery/exchange.h"

#include <algorithm>

#include "common/base/text.h"

namespace pssp::delivery {
namespace {

store::CursorKey key_of(const Session& session, const wire::Subscribe& request) {
  if (!request.share_group.empty()) return {store::CursorKey::kGroup, request.filter, request.share_group};
  return {session.principal->id, request.filter, request.worker_id};
}

wire::Error taken_over() {
  return wire::make_error(wire::code::kSubscriptionTakenOver,
                          "a newer subscription has the same clientId, workerID, filter and group");
}

}  // namespace

Exchange::Exchange(store::Store& store, const Settings& settings, CursorSet& cursors, Dispatcher& dispatcher,
                   Outbox& outbox, messages::StorageStats& stats)
    : store_(store),
      settings_(settings),
      cursors_(cursors),
      outbox_(outbox),
      stats_(stats),
      dispatcher_(dispatcher),
      scheduler_(dispatcher.scheduler()) {}

void Exchange::reconfigure() {
  cursors_.reconfigure();
  for (Cursor* group : cursors_.groups()) {
    for (Subscription* member : group->members()) {
      group->update(*member, dispatcher_.recent_time());
      scheduler_.watch(*member);
    }
    touch(*group);
  }
}

void Exchange::subscribe(Session& session, const wire::Subscribe& request, Now now, Budget& budget) {
  budget.spend(store::cost::kSearch);
  if (Subscription* rival = find_rival(session, request)) {
    if (rival->session.recipient.session > session.recipient.session)
      return refuse(session, request.subscription_id, taken_over());
    cancel(*rival, taken_over(), now);
  } else if (std::optional<wire::Error> refusal = check_limits(session, request)) {
    return refuse(session, request.subscription_id, std::move(*refusal));
  }

  const bool resumed = request.qos == 1 && cursors_.find(key_of(session, request)) != nullptr;
  wire::OrError<Cursor*> prepared = prepare_cursor(session, request, budget);
  if (auto* refusal = std::get_if<wire::Error>(&prepared))
    return refuse(session, request.subscription_id, std::move(*refusal));
  Cursor* cursor = std::get<Cursor*>(prepared);

  auto& subscription = session.subscriptions[request.subscription_id];
  subscription = std::make_unique<Subscription>(session, *cursor, request);
  ++subscriptions_by_principal_[session.principal->id];
  if (cursor->members().empty()) scheduler_.attach(*cursor);
  cursor->join(*subscription);
  if (!cursor->is_group() && cursor->idle_since_unix_ms != 0) {
    cursor->idle_since_unix_ms = 0;
    cursors_.mark_unsaved(*cursor);
  }
  confirm(*subscription, resumed);
}

Subscription* Exchange::find_rival(const Session& session, const wire::Subscribe& request) {
  const Cursor* cursor = request.qos == 1 ? cursors_.find(key_of(session, request)) : nullptr;
  return cursor == nullptr ? nullptr : cursor->find_member(session.principal->id, request.worker_id);
}

Cursor* Exchange::find_waiting_cursor(const Session& session, const wire::Subscribe& request) {
  if (request.qos == 0 || !request.share_group.empty()) return nullptr;
  return cursors_.find(store::CursorKey::waiting_for_device(session.principal->id, request.filter));
}

std::optional<wire::Error> Exchange::check_limits(const Session& session, const wire::Subscribe& request) {
  const config::Limits& limits = settings_->limits;
  const auth::Principal& principal = *session.principal;
  const auto reached = [&](std::string_view name, uint32_t limit) {
    return wire::make_error(wire::code::kLimitExceeded,
                            concat(principal.client_id, " has reached limits.", name, " (", limit, ')'));
  };
  const auto subscriptions = subscriptions_by_principal_.find(principal.id);
  if (subscriptions != subscriptions_by_principal_.end() &&
      subscriptions->second >= limits.subscriptions_per_principal) {
    return reached("subscriptions_per_principal", limits.subscriptions_per_principal);
  }
  const bool adds_cursor = request.qos == 1 && request.share_group.empty() &&
                           cursors_.find(key_of(session, request)) == nullptr &&
                           find_waiting_cursor(session, request) == nullptr;
  if (adds_cursor && cursors_.count_of_principal(principal.id) >= limits.cursors_per_principal) {
    return reached("cursors_per_principal", limits.cursors_per_principal);
  }
  return std::nullopt;
}

wire::OrError<Cursor*> Exchange::prepare_cursor(const Session& session, const wire::Subscribe& request,
                                                Budget& budget) {
  using Kind = wire::Position::Kind;
  const store::CursorKey key = key_of(session, request);
  if (request.qos == 0) return &cursors_.add_live(key);
  const bool moves = request.from.kind != Kind::resume;
  Cursor* cursor = cursors_.find(key);
  if (cursor != nullptr && !moves) return cursor;
  if (cursor == nullptr) cursor = find_waiting_cursor(session, request);

  std::optional<Offset> start;
  if (moves) {
    start = locate(cursor, request.from, session.principal.get());
  } else if (cursor == nullptr && request.earliest_if_new && !key.is_group()) {
    start = locate(nullptr, {Kind::earliest}, session.principal.get());
  }
  if (start && *start < store_.log.begin() && cursors_.refuses_rewinds) {
    return wire::make_error(wire::code::kServerBusy, "retention is at work where the cursor would move to");
  }
  budget.spend(store::cost::kTransaction);
  const bool is_committed = store_.committer.commit([&](store::Transaction& transaction) {
    if (cursor == nullptr) return cursors_.create(transaction, key, start.value_or(store_.log.end()), 0);
    cursors_.change(transaction, *cursor, {.move_to = start, .name = key.name});
  });
  if (!is_committed) return wire::make_error(wire::code::kStorageFull, "there is no room for the cursor");
  return cursors_.find(key);
}

// Only a cursor that is still owed carried messages may go back among them, and no further than the first.
Offset Exchange::locate(Cursor* cursor, const wire::Position& position, const auth::Principal* owner) {
  using Kind = wire::Position::Kind;
  store::Log& log = store_.log;
  Offset offset = position.kind == Kind::earliest ? 1 : log.end();
  if (position.kind == Kind::offset) offset = std::min<Offset>(position.value, log.end());
  if (position.kind == Kind::time)
    offset = log.find_time(std::min<uint64_t>(position.value, INT64_MAX / 1000) * 1000);
  const bool may_be_carrying = cursor != nullptr && log.carried_bytes() > 0;
  offset = std::max(offset, may_be_carrying ? std::min(cursor->backlog().floor(), log.begin()) : log.begin());
  const bool is_device = owner != nullptr && owner->kind == auth::Kind::device;
  return is_device ? std::max(offset, owner->first_offset) : offset;
}

void Exchange::confirm(Subscription& subscription, bool resumed) {
  const Cursor& cursor = subscription.cursor;
  messages::Subscribed event{subscription.id, static_cast<uint8_t>(cursor.is_live() ? 0 : 1), resumed};
  if (cursor.is_group())
    event.group = std::make_unique<messages::JoinedGroup>(cursor.key().name, cursor.policy().ack_timeout);
  outbox_.send_when_durable(subscription.session.recipient, std::move(event));

  const std::pair key(subscription.session.recipient.session, subscription.id);
  confirming_.emplace(key, &subscription);
  store_.committer.when_durable([this, key] {
    const auto entry = confirming_.extract(key);
    if (!entry) return;  // It has ended meanwhile.
    Subscription& confirmed = *entry.mapped();
    confirmed.phase = Subscription::Phase::receiving;
    confirmed.cursor.update(confirmed, dispatcher_.recent_time());
    scheduler_.activate(confirmed.cursor);
  });
}

Subscription* Exchange::find(Session& session, uint32_t subscription_id) {
  const auto found = session.subscriptions.find(subscription_id);
  return found == session.subscriptions.end() ? nullptr : found->second.get();
}

void Exchange::apply(Session& session, const messages::Unsubscribe& command, Now now) {
  Subscription* subscription = find(session, command.subscription_id);
  if (subscription == nullptr) {
    return outbox_.send_when_durable(session.recipient, messages::Unsubscribed{command.subscription_id});
  }
  subscription->phase = Subscription::Phase::draining;
  ++subscription->drain_requests;
  subscription->forget_after_drain |= command.forget;
  if (!command.drain || subscription->outstanding().empty()) return finish_drain(*subscription, now);
  subscription->cursor.update(*subscription, dispatcher_.running_time(now));
  wake(subscription->cursor);
}

void Exchange::apply(Session& session, const messages::Ack& command, Now now) {
  Subscription* subscription = find(session, command.subscription_id);
  if (subscription == nullptr) return;
  stats_.acknowledged +=
      subscription->cursor.acknowledge(*subscription, command, dispatcher_.running_time(now));
  touch(subscription->cursor);
  if (subscription->has_drained()) finish_drain(*subscription, now);
}

void Exchange::apply(Session& session, const messages::Nack& command, Now now) {
  Subscription* subscription = find(session, command.subscription_id);
  if (subscription == nullptr) return;
  subscription->cursor.refuse(*subscription, command, dispatcher_.running_time(now));
  touch(subscription->cursor);
  if (subscription->has_drained()) finish_drain(*subscription, now);
}

void Exchange::apply(Session& session, const messages::Wait& command, Now now) {
  if (Subscription* subscription = find(session, command.subscription_id)) {
    subscription->extend(command.delivery_id, dispatcher_.running_time(now));
  }
}

void Exchange::apply(Session& session, const messages::Credit& command, Now) {
  session.unsent_bytes -= std::min(session.unsent_bytes, command.bytes);
  scheduler_.resume(session);
}

void Exchange::apply(Session& session, const messages::ReadingPaused& command, Now now) {
  if (command.paused == session.paused_since.has_value()) return;
  if (command.paused) {
    session.paused_since = dispatcher_.running_time(now);
    return;
  }
  const Instant paused_since = *session.paused_since;
  session.paused_since.reset();
  for (const auto& [id, subscription] : session.subscriptions) {
    subscription->resume(paused_since, dispatcher_.running_time(now));
    scheduler_.watch(*subscription);
  }
}

void Exchange::end_all(Session& session, bool lost, Now now) {
  while (!session.subscriptions.empty()) end(*session.subscriptions.begin()->second, lost, now);
}

void Exchange::refuse(const Session& session, uint32_t subscription_id, wire::Error error) {
  outbox_.send_when_durable(
      session.recipient, messages::Refused{subscription_id, std::make_unique<wire::Error>(std::move(error))});
}

void Exchange::cancel(Subscription& subscription, wire::Error error, Now now) {
  refuse(subscription.session, subscription.id, std::move(error));
  subscription.forget_after_drain = false;
  finish_drain(subscription, now);
}

void Exchange::finish_drain(Subscription& subscription, Now now) {
  const Recipient to = subscription.session.recipient;
  const messages::Unsubscribed answer{subscription.id};
  const uint32_t answers = subscription.drain_requests;
  Cursor& cursor = subscription.cursor;
  const bool forgets = subscription.forget_after_drain && !cursor.is_group() && !cursor.is_live();
  end(subscription, false, now);
  if (forgets) cursors_.forget(cursor);
  for (uint32_t i = 0; i < answers; ++i) outbox_.send_when_durable(to, answer);
}

void Exchange::end(Subscription& subscription, bool lost, Now now) {
  Session& session = subscription.session;
  Cursor& cursor = subscription.cursor;
  confirming_.erase(std::pair(session.recipient.session, subscription.id));
  cursor.leave(subscription, lost, dispatcher_.running_time(now));
  uint32_t& count = subscriptions_by_principal_[session.principal->id];
  --count;
  if (count == 0) subscriptions_by_principal_.erase(session.principal->id);
  session.subscriptions.erase(uint32_t{subscription.id});

  if (cursor.members().empty()) {
    scheduler_.detach(cursor);
    if (cursor.is_live()) return cursors_.remove(cursor);
    if (!cursor.is_group()) cursor.idle_since_unix_ms = now.unix_ms();
  }
  touch(cursor);
}

void Exchange::touch(Cursor& cursor) {
  cursors_.mark_unsaved(cursor);
  wake(cursor);
}

void Exchange::wake(Cursor& cursor) {
  cursors_.note_dead(cursor);
  if (!cursor.members().empty()) scheduler_.activate(cursor);
}

void Exchange::erase(store::Transaction& transaction, Cursor& cursor, Now now) {
  cursors_.erase(cursor.id());
  transaction.after_commit([this, &cursor, now] {
    while (!cursor.members().empty()) {
      cancel(*cursor.members().back(), wire::make_error(wire::code::kNotFound, "the cursor was deleted"),
             now);
    }
    cursors_.remove(cursor);
  });
}

void Exchange::run_timers(Now now, Budget& budget) {
  const Instant time = dispatcher_.running_time(now);
  while (!budget.is_spent()) {
    if (Subscription* member = scheduler_.take_due_member(time)) {
      Cursor& group = member->cursor;
      if (member->deadline(group.policy()) <= time) {
        budget.spend(store::cost::kDelivery * static_cast<int64_t>(group.time_out(*member, time)));
        touch(group);
      }
      scheduler_.watch(*member);
      if (member->has_drained()) finish_drain(*member, now);
    } else if (Cursor* cursor = scheduler_.take_due_cursor(time)) {
      cursor->end_delays(time, budget);
      touch(*cursor);
    } else {
      break;
    }
    budget.spend(store::cost::kCursorVisit);
  }
}

}  // namespace pssp::delivery
