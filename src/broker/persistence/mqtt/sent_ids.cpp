#include "broker/persistence/mqtt/sent_ids.h"

#include <algorithm>

// sentIds  u16 lastId ‖ varint n ‖ n × (u16 id ‖ u8 stage ‖ u8 isValue ‖ varint cursor ‖ varint offset
//          ‖ varint releaseNumber)
namespace pssp::persistence {
namespace {

constexpr uint16_t kIdLeap = 32'768;

}  // namespace

SentIds::Entry* SentIds::find(uint16_t id) {
  const auto found = entries_.find(id);
  return found == entries_.end() ? nullptr : &found->second;
}

std::optional<uint16_t> SentIds::find_unsent(const Message& message) const {
  const auto found = unsent_.find(message);
  return found == unsent_.end() ? std::nullopt : std::optional(found->second);
}

bool SentIds::has_unsent_values(store::CursorId cursor) const {
  for (auto entry = unsent_.lower_bound({cursor}); entry != unsent_.end() && entry->first.cursor == cursor;
       ++entry) {
    if (entry->first.is_value) return true;
  }
  return false;
}

std::vector<uint16_t> SentIds::unsent_ids() const {
  std::vector<uint16_t> ids;
  ids.reserve(unsent_.size());
  for (const auto& [message, id] : unsent_) ids.push_back(id);
  return ids;
}

std::vector<uint16_t> SentIds::released_ids() const {
  std::vector<uint16_t> ids;
  for (const auto& [id, entry] : entries_) {
    if (entry.stage == Stage::awaiting_pubcomp) ids.push_back(id);
  }
  std::ranges::sort(ids, {}, [this](uint16_t id) { return entries_.at(id).release_number; });
  return ids;
}

uint16_t SentIds::add(const Entry& entry) {
  PSSP_CHECK(has_free_id());
  do {
    ++last_id_;
  } while (last_id_ == 0 || !entries_.try_emplace(last_id_, entry).second);
  ++given_since_save_;
  return last_id_;
}

void SentIds::mark_out(uint16_t id) {
  Entry& entry = entries_.at(id);
  if (entry.is_out) return;
  unlist(id, entry);
  entry.is_out = true;
  ++out_;
}

void SentIds::release(uint16_t id) {
  mark_out(id);
  Entry& entry = entries_.at(id);
  entry.stage = Stage::awaiting_pubcomp;
  entry.release_number = ++releases_;
  entry.subscription_id = 0;
}

void SentIds::erase(uint16_t id) {
  const auto found = entries_.find(id);
  if (found->second.is_out) {
    --out_;
  } else {
    unlist(id, found->second);
  }
  entries_.erase(found);
}

void SentIds::unlist(uint16_t id, const Entry& entry) {
  if (find_unsent(entry.message) == id) unsent_.erase(entry.message);
}

void SentIds::detach_subscription(uint32_t subscription_id) {
  for (auto& [id, entry] : entries_) {
    if (entry.subscription_id == subscription_id) entry.subscription_id = 0;
  }
}

// A value that was sent twice, to a SUBSCRIBE that was repeated, is sent again once. The other ID is
// released.
void SentIds::on_connection_ended() {
  out_ = 0;
  unsent_.clear();
  for (auto position = entries_.begin(); position != entries_.end();) {
    auto& [id, entry] = *position;
    entry.is_out = false;
    entry.subscription_id = 0;
    const bool is_listed = entry.stage != Stage::awaiting_pubcomp && !entry.is_shared &&
                           unsent_.emplace(entry.message, id).second;
    if (!is_listed && entry.stage == Stage::awaiting_pubrec) entry.stage = Stage::awaiting_pubcomp;
    position =
        is_listed || entry.stage == Stage::awaiting_pubcomp ? std::next(position) : entries_.erase(position);
  }
}

bool SentIds::needs_saving() const {
  return !entries_.empty() || !was_saved_empty_ || given_since_save_ > kIdLeap / 2;
}

void SentIds::write(ByteBuffer& out) const {
  out.append_be(last_id_);
  out.append_varint(std::ranges::count_if(entries_, [](const auto& each) { return !each.second.is_shared; }));
  for (const auto& [id, entry] : entries_) {
    if (entry.is_shared) continue;
    out.append_be(id);
    out.append_be(static_cast<uint8_t>(entry.stage));
    out.append_be(static_cast<uint8_t>(entry.message.is_value));
    out.append_varint(entry.message.cursor);
    out.append_varint(entry.message.offset);
    out.append_varint(entry.release_number);
  }
}

void SentIds::note_saved() {
  was_saved_empty_ = entries_.empty();
  given_since_save_ = 0;
}

SentIds SentIds::read(ByteReader& reader) {
  SentIds ids;
  ids.last_id_ = static_cast<uint16_t>(reader.read<uint16_t>() + kIdLeap);
  for (uint64_t count = reader.read_varint(); count > 0 && reader.ok(); --count) {
    Entry& entry = ids.entries_[reader.read<uint16_t>()];
    entry.stage = static_cast<Stage>(reader.read<uint8_t>());
    entry.message.is_value = reader.read<uint8_t>() != 0;
    entry.message.cursor = static_cast<store::CursorId>(reader.read_varint());
    entry.message.offset = reader.read_varint();
    entry.release_number = reader.read_varint();
    ids.releases_ = std::max(ids.releases_, entry.release_number);
  }
  ids.note_saved();
  ids.on_connection_ended();
  return ids;
}

}  // namespace pssp::persistence
