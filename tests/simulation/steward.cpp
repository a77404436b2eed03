#include "simulation/steward.h"

namespace pssp::test {

bool Steward::succeeds(messages::StorageOperation operation) {
  const messages::ControlReply reply =
      broker_.ask(messages::Manage{0, "test", std::move(operation)}, next_turn_);
  return std::holds_alternative<json::Object>(std::get<messages::Done>(reply).outcome);
}

void Steward::erase(const std::string& filter, std::optional<uint64_t> before_unix_ms) {
  model_.begin_erasure({filter, before_unix_ms ? *before_unix_ms * 1000 : UINT64_MAX, model_.end()});
  is_erasing_ = true;
  const std::vector<store::Offset> erased =
      model_.end_erasure(succeeds(messages::EraseMessages{filter, before_unix_ms}));
  is_erasing_ = false;
  erased_.insert(erased_.end(), erased.begin(), erased.end());
}

void Steward::note_restart() {
  if (is_erasing_) model_.end_erasure(false);
  is_erasing_ = false;
  probe_ = {};
}

void Steward::check_files() {
  if (searched_for_ == erased_.size() || !broker_.engine().store().erasures.pending().empty()) return;
  ++erasures_finished_;
  for (; searched_for_ < erased_.size(); ++searched_for_) {
    const std::string& payload = model_.at(erased_[searched_for_]).payload;
    expect(!broker_.disk.contains(payload.substr(0, payload.find(' ') + 1)), "offset ",
           erased_[searched_for_], " is erased, but a file has it");
  }
}

const delivery::KeptLetters::Letters& Steward::letters_of(const std::string& group) {
  delivery::CursorSet& cursors = broker_.engine().cursors();
  return cursors.letters().of(
      cursors.find({store::CursorKey::kGroup, model_.accounts().at(group).filter, group})->id());
}

void Steward::deal_with_letters(const std::string& group, bool retries) {
  constexpr size_t kLettersAtOnce = 3;
  Model::Account& account = model_.accounts().at(group);
  messages::ChosenDeadLetters chosen{group, std::vector<uint64_t>()};
  std::vector<store::Offset> originals;
  for (const auto& [id, letter] : letters_of(group)) {
    if (originals.size() == kLettersAtOnce) break;
    chosen.ids->push_back(id);
    originals.push_back(letter.original.offset);
  }
  if (originals.empty()) return;
  account.dealt_with.insert(originals.begin(), originals.end());
  if (!retries) {
    coverage_.letters_dropped += static_cast<uint64_t>(succeeds(messages::DropDeadLetters{chosen}));
    return;
  }

  // Until the answer, each may be either dead or owed.
  for (const store::Offset offset : originals) {
    account.dead.erase(offset);
    account.surely_settled.erase(offset);
    account.excused.insert(offset);
  }
  if (!succeeds(messages::RetryDeadLetters{chosen})) return;
  ++coverage_.letters_retried;
  for (const store::Offset offset : originals) {
    if (!model_.at(offset).may_have_lapsed(broker_.now.unix_ms())) account.excused.erase(offset);
  }
}

void Steward::check_letters(const std::string& group, bool has_met_full_disk) {
  const Model::Account& account = model_.accounts().at(group);
  std::set<store::Offset> listed;
  for (const auto& [id, letter] : letters_of(group)) listed.insert(letter.original.offset);
  for (const store::Offset offset : listed) {
    expect(!model_.at(offset).is_erased, group, " lists offset ", offset, ", which is erased");
    expect(model_.at(offset).may_have_lapsed(broker_.now.unix_ms()) ||
               broker_.engine().store().rows.read_now(offset),
           group, " lists offset ", offset, ", which the log has lost");
    expect(account.dead.contains(offset) || account.dealt_with.contains(offset), group, " lists offset ",
           offset, ", which is no dead letter");
  }
  for (const store::Offset offset : account.dead) {
    // A late acknowledgement can overtake the making of a letter, and a full disk has no room to carry one.
    const bool is_excused =
        account.acknowledged.contains(offset) || (has_met_full_disk && offset < broker_.log().begin());
    expect(listed.contains(offset) || account.dealt_with.contains(offset) || is_excused ||
               model_.at(offset).may_have_lapsed(broker_.now.unix_ms()),
           group, " has lost the dead letter of offset ", offset);
  }
}

void Steward::on_event(const messages::EventBatch& batch, const messages::Event& event) {
  if (event.session != probe_.session) return;
  probe_.was_refused |= std::holds_alternative<messages::Refused>(event.what);
  probe_.is_over |= probe_.was_refused || std::holds_alternative<messages::RetainedEnd>(event.what);
  const auto* run = std::get_if<messages::Deliveries>(&event.what);
  if (run == nullptr) return;
  broker_.command(probe_.session, messages::Credit{run->cost_bytes});
  for (const messages::Delivery& delivery : std::span(batch.deliveries).subspan(run->first, run->count)) {
    const wire::Content content = wire::parse_content(delivery.content, delivery.has_headers).value();
    const store::Offset offset = model_.offset_of(content.payload);
    store::Offset& newest = probe_.values[std::string(content.topic)];
    expect(offset >= newest, content.topic, " went back from offset ", newest, " to ", offset);
    newest = offset;
    if (delivery.stamp.retained) check_value(offset);
  }
}

void Steward::check_value(store::Offset offset) const {
  const Model::Stored& value = model_.at(offset);
  const auto latest = model_.values().find(value.topic);
  expect(latest != model_.values().end() && offset <= latest->second, "offset ", offset,
         " is no retained value");
  expect(!value.is_erased && !value.has_expired(broker_.now.unix_ms()), "the value at offset ", offset,
         " is gone");
  ++coverage_.values_checked;
}

void Steward::check_values() {
  const std::optional<messages::Admitted> admitted = broker_.log_in("viewer", "", next_turn_);
  const std::map<std::string, store::Offset> expected = model_.values();
  probe_ = {admitted.value().session};
  wire::Subscribe request{.subscription_id = 1, .filter = "+/#", .qos = 0, .retained = true};
  broker_.command(probe_.session, messages::Subscribe{std::make_unique<wire::Subscribe>(request)});
  for (int turns = 0; !probe_.is_over; ++turns) {
    expect(turns < 1000, "the retained values never end");
    next_turn_();
  }
  const Probe probe = probe_;
  probe_ = {};
  broker_.command(probe.session, messages::SessionEnded{0, true, "test"});
  expect(!probe.was_refused, "a subscription to the retained values was refused");

  for (const auto& [topic, offset] : expected) {
    const auto found = probe.values.find(topic);
    if (found != probe.values.end()) {
      expect(found->second >= offset, topic, " has the value at offset ", found->second, " instead of ",
             offset);
      continue;
    }
    // A topic that has changed meanwhile may get its newer message instead, and that may come later.
    const Model::Stored& value = model_.at(offset);
    expect(value.may_be_erased || value.has_expired(broker_.now.unix_ms()) ||
               model_.values().at(topic) != offset,
           topic, " has lost its value at offset ", offset);
  }
}

void Steward::check_at_rest(bool has_met_full_disk) {
  searched_for_ = 0;
  check_files();
  check_values();
  for (const auto& [name, account] : model_.accounts()) {
    if (!account.group.empty()) check_letters(name, has_met_full_disk);
  }
}

}  // namespace pssp::test
