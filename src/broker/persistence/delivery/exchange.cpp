#include "broker/persistence/delivery/exchange.h"

#include <algorithm>

#include "common/base/text.h"

namespace pssp::delivery {
namespace {

store::CursorKey key_of(const Session& session, const wire::Subscribe& request) {
  if (!request.share_group.empty()) return {store::CursorKey::kGroup, request.filter, request.share_group};
  return {session.principal->id, request.filter, request.worker_id};
}

// A group's cursor is stored whatever its member asks for.
bool wants_stored_cursor(const wire::Subscribe& request) {
  return request.qos == 1 && (!request.temporary || !request.share_group.empty());
}

// The refusal if the session's principal has lost the grant for that cursor.
std::optional<wire::Error> check_grant(const Session& session, const store::CursorKey& key) {
  const auth::PackedPrincipal& principal = *session.principal;
  if (key.is_group() ? principal.has_shared_grant(key.filter, key.name)
                     : principal.has_broadcast_grant(key.filter))
    return std::nullopt;
  return wire::make_error(principal.may_subscribe(key.filter) ? wire::code::kDeliveryNotAuthorized
                                                              : wire::code::kSubscribeNotAuthorized,
                          concat(principal.client_id, " no longer has a grant for ", key.filter));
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

Subscription* Exchange::subscribe(Session& session, const wire::Subscribe& request, Now now, Budget& budget) {
  wire::OrError<Opened> outcome = open(session, request, now, budget);
  if (auto* refusal = std::get_if<wire::Error>(&outcome)) {
    refuse(session, request.subscription_id, std::move(*refusal));
    return nullptr;
  }
  const auto [subscription, resumed] = std::get<Opened>(outcome);
  const Cursor& cursor = subscription->cursor;
  messages::Subscribed event{subscription->id, request.qos, resumed};
  if (cursor.is_group())
    event.group = std::make_unique<messages::JoinedGroup>(cursor.key().name, cursor.policy().ack_timeout);
  if (request.until) event.until_offset = subscription->end_offset - 1;
  outbox_.send_when_durable(session.recipient, std::move(event));
  return subscription;
}

wire::OrError<Exchange::Opened> Exchange::open(Session& session, const wire::Subscribe& request, Now now,
                                               Budget& budget) {
  budget.spend(store::cost::kSearch);
  // The core may have authorized the request just before updateGrants took its grant away.
  if (auto refusal = check_grant(session, key_of(session, request))) return std::move(*refusal);
  wire::OrError<Offset> end_offset = request.until ? locate_end(*request.until, now) : UINT64_MAX;
  if (auto* refusal = std::get_if<wire::Error>(&end_offset)) return std::move(*refusal);
  if (Subscription* rival = find_rival(session, request)) {
    if (rival->session.recipient.session > session.recipient.session) return taken_over();
    cancel(*rival, taken_over(), now);
  } else if (std::optional<wire::Error> refusal = check_limits(session, request)) {
    return std::move(*refusal);
  }

  const bool resumed = wants_stored_cursor(request) && cursors_.find(key_of(session, request)) != nullptr;
  wire::OrError<Cursor*> prepared = prepare_cursor(session, request, budget);
  if (auto* refusal = std::get_if<wire::Error>(&prepared)) return std::move(*refusal);
  Cursor* cursor = std::get<Cursor*>(prepared);

  auto& subscription = session.subscriptions[request.subscription_id];
  subscription = std::make_unique<Subscription>(session, *cursor, request);
  subscription->end_offset = std::get<Offset>(end_offset);
  subscription->awaits_end = request.until.has_value();
  ++subscriptions_by_principal_[session.principal->id];
  if (cursor->members().empty()) scheduler_.attach(*cursor);
  cursor->join(*subscription);
  if (!cursor->is_group() && cursor->idle_since_unix_ms != 0) {
    cursor->idle_since_unix_ms = 0;
    cursors_.mark_unsaved(*cursor);
  }
  start_when_durable(*subscription);
  return Opened{subscription.get(), resumed};
}

// The offset after the last message that `until` asks for.
wire::OrError<Offset> Exchange::locate_end(const wire::Position& until, Now now) {
  using Kind = wire::Position::Kind;
  store::Log& log = store_.log;
  if (until.kind == Kind::offset) {
    if (until.value < log.end()) return until.value + 1;
    return wire::make_error(wire::code::kInvalidRequest,
                            concat("until is in the future: the last offset is ", log.end() - 1));
  }
  if (until.kind != Kind::time) return log.end();
  if (until.value <= now.unix_ms()) return log.find_time((until.value + 1) * 1000);
  return wire::make_error(wire::code::kInvalidRequest,
                          concat("until is in the future: the broker's time is ", now.unix_ms()));
}

Subscription* Exchange::find_rival(const Session& session, const wire::Subscribe& request) {
  const Cursor* cursor = wants_stored_cursor(request) ? cursors_.find(key_of(session, request)) : nullptr;
  return cursor == nullptr ? nullptr : cursor->find_member(session.principal->id, request.worker_id);
}

Cursor* Exchange::find_waiting_cursor(const Session& session, const wire::Subscribe& request) {
  if (!request.share_group.empty()) return nullptr;
  return cursors_.find(store::CursorKey::waiting_for_device(session.principal->id, request.filter));
}

std::optional<wire::Error> Exchange::check_limits(const Session& session, const wire::Subscribe& request) {
  const config::Limits& limits = settings_->limits;
  const auth::PackedPrincipal& principal = *session.principal;
  const auto reached = [&](std::string_view name, uint32_t limit) {
    return wire::make_error(wire::code::kLimitExceeded,
                            concat(principal.client_id, " has reached limits.", name, " (", limit, ')'));
  };
  const auto subscriptions = subscriptions_by_principal_.find(principal.id);
  if (subscriptions != subscriptions_by_principal_.end() &&
      subscriptions->second >= limits.subscriptions_per_principal) {
    return reached("subscriptions_per_principal", limits.subscriptions_per_principal);
  }
  const bool adds_cursor = wants_stored_cursor(request) && request.share_group.empty() &&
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
  // PSSP's QoS 0 is live only. An MQTT subscription that changes its QoS keeps its place.
  if (request.qos == 0 && session.courier == nullptr)
    return &cursors_.add_in_memory(key, store_.log.end(), Cursor::Kind::live);
  const bool moves = request.from.kind != Kind::resume;
  const bool is_stored = wants_stored_cursor(request);
  Cursor* cursor = is_stored ? cursors_.find(key) : nullptr;
  if (cursor != nullptr && !moves) return cursor;
  if (cursor == nullptr && is_stored) cursor = find_waiting_cursor(session, request);

  std::optional<Offset> start;
  if (moves) {
    start = locate(cursor, key.filter, request.from, session.principal.get());
  } else if (cursor == nullptr && request.earliest_if_new && !key.is_group()) {
    start = locate(nullptr, key.filter, {Kind::earliest}, session.principal.get());
  }
  if (start && *start < store_.log.begin() && cursors_.refuses_rewinds) {
    return wire::make_error(wire::code::kServerBusy, "retention is at work where the cursor would move to");
  }
  if (!is_stored) {
    return &cursors_.add_in_memory(key, start.value_or(store_.log.end()),
                                   request.qos == 0 ? Cursor::Kind::live : Cursor::Kind::temporary);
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
// Dead letters are carried for whoever comes to look, so a cursor on $dead may always go back to them.
Offset Exchange::locate(Cursor* cursor, std::string_view filter, const wire::Position& position,
                        const auth::PackedPrincipal* owner) {
  using Kind = wire::Position::Kind;
  store::Log& log = store_.log;
  Offset offset = position.kind == Kind::earliest ? 1 : log.end();
  if (position.kind == Kind::offset) offset = std::min<Offset>(position.value, log.end());
  if (position.kind == Kind::time)
    offset = log.find_time(std::min<uint64_t>(position.value, INT64_MAX / 1000) * 1000);
  Offset earliest = log.begin();
  if (cursor != nullptr && log.carried_bytes() > 0) earliest = std::min(earliest, cursor->backlog().floor());
  if (store::holds_dead_letters(filter)) earliest = std::min(earliest, cursors_.letters().first_kept());
  if (owner != nullptr && owner->kind == auth::Kind::device)
    earliest = std::max(earliest, owner->first_offset);
  const uint64_t not_before_unix_ms = owner != nullptr    ? owner->not_before_unix_ms(filter)
                                      : cursor != nullptr ? cursor->not_before_unix_ms()
                                                          : 0;
  if (not_before_unix_ms != 0) earliest = std::max(earliest, log.find_time(not_before_unix_ms * 1000));
  return std::max(offset, earliest);
}

void Exchange::start_when_durable(Subscription& subscription) {
  const std::pair key(subscription.session.recipient.session, subscription.id);
  confirming_.emplace(key, &subscription);
  store_.committer.when_durable([this, key] {
    const auto entry = confirming_.extract(key);
    if (!entry) return;  // It has ended meanwhile.
    Subscription& confirmed = *entry.mapped();
    confirmed.phase = Subscription::Phase::receiving;
    review(confirmed);
  });
}

void Exchange::hold(Subscription& subscription) {
  ++subscription.holds;
  review(subscription);
}

void Exchange::release(Subscription& subscription) {
  PSSP_CHECK(subscription.holds > 0);
  --subscription.holds;
  review(subscription);
}

// After a change to whether the subscription may be sent anything.
void Exchange::review(Subscription& subscription) {
  subscription.cursor.update(subscription, dispatcher_.recent_time());
  scheduler_.activate(subscription.cursor);
}

void Exchange::close(Subscription& subscription, bool forget, Now now) {
  Cursor& cursor = subscription.cursor;
  const bool forgets = forget && !cursor.is_group() && cursor.is_durable();
  end(subscription, std::nullopt, now);
  if (forgets) cursors_.forget(cursor);
}

void Exchange::settle(store::CursorId id, Offset offset) {
  Cursor* cursor = cursors_.find(id);
  if (cursor == nullptr) return;
  stats_.acknowledged += static_cast<uint64_t>(cursor->settle_unsent(offset));
  touch(*cursor);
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
  finish_answer(*subscription, now);
}

void Exchange::apply(Session& session, const messages::Nack& command, Now now) {
  Subscription* subscription = find(session, command.subscription_id);
  if (subscription == nullptr) return;
  const bool was_out = subscription->cursor.refuse(*subscription, command, dispatcher_.running_time(now));
  stats_.rejected += static_cast<uint64_t>(was_out && command.is_final);
  finish_answer(*subscription, now);
}

void Exchange::finish_answer(Subscription& subscription, Now now) {
  if (subscription.session.courier != nullptr) resume(subscription.session);
  touch(subscription.cursor);
  if (subscription.has_drained()) finish_drain(subscription, now);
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
  const auto failure = lost ? std::optional(FailureReason::connection_lost) : std::nullopt;
  while (!session.subscriptions.empty()) end(*session.subscriptions.begin()->second, failure, now);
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
  close(subscription, subscription.forget_after_drain, now);
  for (uint32_t i = 0; i < answers; ++i) outbox_.send_when_durable(to, answer);
}

void Exchange::end(Subscription& subscription, std::optional<FailureReason> failure, Now now) {
  Session& session = subscription.session;
  Cursor& cursor = subscription.cursor;
  confirming_.erase(std::pair(session.recipient.session, subscription.id));
  if (session.courier != nullptr) session.courier->on_end(subscription);
  cursor.leave(subscription, failure, dispatcher_.running_time(now));
  uint32_t& count = subscriptions_by_principal_[session.principal->id];
  --count;
  if (count == 0) subscriptions_by_principal_.erase(session.principal->id);
  session.subscriptions.erase(uint32_t{subscription.id});
  if (session.courier != nullptr) resume(session);

  if (cursor.members().empty()) {
    scheduler_.detach(cursor);
    if (!cursor.is_durable()) return cursors_.remove(cursor);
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
      Subscription& member = *cursor.members().back();
      // A cursor also goes with its grant, and the member is then told that cause.
      cancel(member,
             check_grant(member.session, cursor.key())
                 .value_or(wire::make_error(wire::code::kNotFound, "the cursor was deleted")),
             now);
    }
    cursors_.remove(cursor);
  });
}

void Exchange::run_timers(Now now, Budget& budget) {
  const Instant time = dispatcher_.running_time(now);
  while (!budget.is_spent()) {
    if (Subscription* member = scheduler_.take_due_member(time)) {
      if (member->deadline(member->cursor.policy()) <= time) {
        time_out(*member, now, budget);
      } else {
        scheduler_.watch(*member);
      }
    } else if (Cursor* cursor = scheduler_.take_due_cursor(time)) {
      cursor->end_delays(time, budget);
      touch(*cursor);
    } else {
      break;
    }
    budget.spend(store::cost::kCursorVisit);
  }
}

void Exchange::time_out(Subscription& member, Now now, Budget& budget) {
  Cursor& group = member.cursor;
  // MQTT forbids sending a message again on the same connection, so there the member has to go.
  if (member.session.courier != nullptr) {
    budget.spend(store::cost::kDelivery * std::ssize(member.outstanding()));
    const Recipient to = member.session.recipient;
    const messages::Unsubscribed answer{member.id};
    refuse(member.session, member.id,
           wire::make_error(wire::code::kAckTimeout,
                            concat("a delivery was not answered within ack_timeout_seconds (",
                                   group.policy().ack_timeout.count(), ')')));
    for (uint32_t i = 0; i < member.drain_requests; ++i) outbox_.send_when_durable(to, answer);
    return end(member, FailureReason::timeout, now);
  }
  const size_t taken_back = group.time_out(member, dispatcher_.running_time(now));
  budget.spend(store::cost::kDelivery * static_cast<int64_t>(taken_back));
  touch(group);
  scheduler_.watch(member);
  if (member.has_drained()) finish_drain(member, now);
}

}  // namespace pssp::delivery
