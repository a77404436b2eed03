#include "broker/persistence/presence.h"

#include "common/base/json.h"
#include "common/base/text.h"
#include "common/wire/frame.h"

namespace pssp::persistence {
namespace {

constexpr size_t kChangesPerCommit = 512;
// The client ID is in the topic, the payload and the note.
constexpr size_t kMaxChangeBytes = 512;
// Past this many, a client's further changes cancel out in pairs, which bounds the list by the number of
// clients.
constexpr size_t kMaxWaitingChanges = 65'536;

std::string topic_for(std::string_view client_id) {
  return concat("$presence/", client_id);
}

}  // namespace

void Presence::report_all_offline(store::Store& store, const retained::Values& values) {
  std::vector<std::string> erased;
  for (store::Query query = store.database.query("SELECT client_id FROM online"); query.next();) {
    std::string client_id = query.text(0);
    if (values.entries().contains(topic_for(client_id)) || store.principals.find(client_id)) {
      waiting_.push_back({std::move(client_id), false, "broker_restarted"});
    } else {
      erased.push_back(std::move(client_id));
    }
  }
  if (erased.empty()) return;
  // On a full disk the rows wait for the next start.
  std::ignore = store.committer.commit([&](store::Transaction&) {
    for (const std::string& client_id : erased)
      store::file_note(store.database, store::PresenceNote{client_id, false});
  });
}

void Presence::report_online(const std::string& client_id) {
  if (online_.insert(client_id).second) report({client_id, true, "connected"});
}

void Presence::report_offline(const std::string& client_id, std::string_view reason) {
  if (online_.erase(client_id) > 0) report({client_id, false, reason});
}

void Presence::forget(const std::string& client_id) {
  online_.erase(client_id);
  excess_.erase(client_id);
  waiting_.remove_if([&](const Change& change) { return change.client_id == client_id; });
  for (Change& change : being_stored_) change.is_erased = change.is_erased || change.client_id == client_id;
}

void Presence::on_failed() {
  being_stored_.remove_if([](const Change& change) { return change.is_erased; });
  waiting_.splice(waiting_.begin(), being_stored_);
}

void Presence::report(Change change) {
  const bool is_excess = waiting_.size() >= kMaxWaitingChanges;
  if (const auto opposite = excess_.extract(change.client_id); opposite && is_excess) {
    waiting_.erase(opposite.mapped());
    return;
  }
  waiting_.push_back(std::move(change));
  if (is_excess) excess_.emplace(waiting_.back().client_id, std::prev(waiting_.end()));
}

size_t Presence::bytes() const {
  return is_ready() ? std::min(waiting_.size(), kChangesPerCommit) * kMaxChangeBytes : 0;
}

void Presence::add_to(store::Append& append) {
  ByteBuffer content;
  while (!waiting_.empty() && being_stored_.size() < kChangesPerCommit) {
    const auto& [client_id, is_online, reason, is_erased] = waiting_.front();
    if (const auto excess = excess_.find(client_id);
        excess != excess_.end() && excess->second == waiting_.begin())
      excess_.erase(excess);
    const std::string topic = topic_for(client_id);
    content.clear();
    wire::append_content(
        content, topic, {},
        json::Object{{"clientId", client_id}, {"online", is_online}, {"reason", reason}}.dump());
    append.add(append.own_topic(topic), content.view(), false, 0, {.is_last_value = true});
    append.notes().add(store::PresenceNote{client_id, is_online});
    being_stored_.splice(being_stored_.end(), waiting_, waiting_.begin());
  }
}

}  // namespace pssp::persistence
