#include "broker/persistence/presence.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/wire/frame.h"

namespace pssp::persistence {
namespace {

constexpr size_t kChangesPerCommit = 1024;
// Reached only while nothing can be stored. Past it, a client's changes cancel out in pairs.
constexpr size_t kMaxWaitingChanges = 65'536;

std::string presence_topic(std::string_view client_id) {
  return concat("$presence/", client_id);
}

}  // namespace

void Presence::report_all_offline() {
  for (store::Query query = store_.database.query("SELECT client_id FROM online"); query.next();) {
    report(query.text(0), false, "broker_restarted");
  }
}

void Presence::report_online(const std::string& client_id) {
  if (online_.insert(client_id).second) report(client_id, true, "connected");
}

void Presence::report_offline(const std::string& client_id, std::string_view reason) {
  if (online_.erase(client_id) > 0) report(client_id, false, reason);
}

void Presence::report(const std::string& client_id, bool online, std::string_view reason) {
  if (waiting_.size() >= kMaxWaitingChanges) {
    const auto opposite = std::find_if(waiting_.rbegin(), waiting_.rend(),
                                       [&](const Change& change) { return change.client_id == client_id; });
    if (opposite != waiting_.rend()) {
      waiting_.erase(std::next(opposite).base());
      return;
    }
  }
  const json::Object payload{{"clientId", client_id}, {"online", online}, {"reason", reason}};
  waiting_.push_back({client_id, online, {}});
  wire::append_content(waiting_.back().content, presence_topic(client_id), {}, payload.dump());
}

size_t Presence::batch_size() const {
  return std::min(waiting_.size(), kChangesPerCommit);
}

size_t Presence::bytes() const {
  size_t bytes = 0;
  for (size_t i = 0; i < batch_size(); ++i) {
    bytes += waiting_[i].content.size() + store::Log::Append::kRecordOverheadBytes;
  }
  return bytes;
}

void Presence::add_to(store::Log::Append& append) const {
  for (size_t i = 0; i < batch_size(); ++i) {
    append.add(append.topic(presence_topic(waiting_[i].client_id)).value(), waiting_[i].content.view(), false,
               0);
  }
}

void Presence::write(store::Transaction& transaction) {
  const size_t count = batch_size();
  for (size_t i = 0; i < count; ++i) {
    store_.database.run(waiting_[i].online ? "INSERT OR IGNORE INTO online VALUES (?)"
                                           : "DELETE FROM online WHERE client_id = ?",
                        waiting_[i].client_id);
  }
  transaction.after_commit([this, count] { waiting_.erase(waiting_.begin(), waiting_.begin() + count); });
}

}  // namespace pssp::persistence
