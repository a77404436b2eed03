#include "broker/persistence/commands.h"

#include "common/base/overloaded.h"

namespace pssp::persistence {
namespace {

// Past this, commands are applied whatever the budget, which slows the thread and so backs the pipes up.
constexpr size_t kMaxParkedCommands = 262'144;

bool is_costly(const messages::Command& command) {
  return std::holds_alternative<messages::Subscribe>(command.action) ||
         std::holds_alternative<messages::Unsubscribe>(command.action) ||
         std::holds_alternative<messages::Request>(command.action) ||
         std::holds_alternative<messages::MqttBegin>(command.action) ||
         std::holds_alternative<messages::MqttSubscribe>(command.action) ||
         std::holds_alternative<messages::MqttUnsubscribe>(command.action) ||
         std::holds_alternative<messages::SessionEnded>(command.action);
}

}  // namespace

void Commands::take(messages::Command command, Now now, store::Budget& budget) {
  if (parked_commands_ >= kMaxParkedCommands) {
    apply_parked(command.session, now);
    return apply(command, now, budget);
  }
  const bool has_earlier = has_parked() && parked_.contains(command.session);
  if (!has_earlier && !(budget.is_spent() && is_costly(command))) return apply(command, now, budget);
  if (!has_earlier) rotation_.push_back(command.session);
  parked_[command.session].push_back(std::move(command));
  ++parked_commands_;
}

void Commands::apply_parked(Now now, store::Budget& budget) {
  for (; !rotation_.empty() && !budget.is_spent(); rotation_.pop_front()) {
    const auto found = parked_.find(rotation_.front());
    if (found == parked_.end()) continue;
    std::list<messages::Command>& commands = found->second;
    do {
      apply(commands.front(), now, budget);
      commands.pop_front();
      --parked_commands_;
    } while (!commands.empty() && !is_costly(commands.front()));
    if (commands.empty()) {
      parked_.erase(found);
    } else {
      rotation_.push_back(found->first);
    }
  }
}

void Commands::apply_parked(messages::SessionId session, Now now) {
  const auto parked = parked_.extract(session);
  if (!parked) return;
  store::Budget unlimited = store::Budget::unlimited();
  for (const messages::Command& command : parked.mapped()) apply(command, now, unlimited);
  parked_commands_ -= parked.mapped().size();
}

void Commands::apply(const messages::Command& command, Now now, store::Budget& budget) {
  namespace cost = store::cost;
  Session* session = sessions_.find(command.session);
  if (session == nullptr) return;
  if (const auto* ending = std::get_if<messages::SessionEnded>(&command.action)) {
    budget.spend(cost::kSqlWrite * (1 + session->subscriptions.size()));
    return sessions_.end(*session, *ending, now);
  }
  // A DISCONNECT that crossed the cut still says what becomes of the will.
  if (session->is_cut && !std::holds_alternative<messages::MqttDisconnect>(command.action)) return;
  std::visit(Overloaded{
                 [&](const messages::Subscribe& action) {
                   delivery::Subscription* subscription =
                       exchange_.subscribe(*session, *action.request, now, budget);
                   if (subscription != nullptr && action.request->retained) walks_.begin(*subscription);
                 },
                 [&](const messages::Unsubscribe& action) {
                   budget.spend(action.forget ? cost::kTransaction : cost::kSqlWrite);
                   exchange_.apply(*session, action, now);
                 },
                 [&](const messages::Request& action) {
                   budget.spend(cost::kTransaction);
                   auto outcome =
                       std::make_unique<wire::Outcome>(perform(*session, action.request->body, now));
                   outbox_.send_when_durable(session->recipient,
                                             messages::Response{action.request->id, std::move(outcome)});
                 },
                 [](const messages::SessionEnded&) {},
                 [&](const auto& action) {
                   if constexpr (requires { exchange_.apply(*session, action, now); }) {
                     exchange_.apply(*session, action, now);
                   } else {
                     mqtt_.apply(*session->mqtt, action, budget);
                   }
                   walks_.wake(command.session);  // An answer or credit may have made room.
                 },
             },
             command.action);
}

wire::Outcome Commands::perform(const Session& session, const json::Object& request, Now now) {
  const wire::OrError<push::LeaseOperation> operation = push::read_lease_operation(request);
  if (const auto* refusal = std::get_if<wire::Error>(&operation)) return *refusal;
  if (push_ == nullptr) return push::disabled_error();
  return push_->handle_lease_operation(*session.principal, std::get<push::LeaseOperation>(operation), request,
                                       now);
}

}  // namespace pssp::persistence
