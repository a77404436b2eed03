#include "broker/persistence/store/topic_table.h"

#include <algorithm>

#include "broker/persistence/store/checksum.h"
#include "common/base/text.h"

// A page's body is `u64 sequence ‖ u32 segment` for each of its topics.
namespace pssp::store {

TopicTable::TopicTable(Database& database) : database_(database) {
  for (Query query = database_.query("SELECT id, name, checksum, creator FROM topics ORDER BY id");
       query.next();) {
    const uint64_t id = query.integer(0);
    if (id != size() || checksum(query.bytes(1), id) != query.integer(2)) {
      throw Damage(concat("the name of topic ", size()));
    }
    add(query.bytes(1), static_cast<int64_t>(query.integer(3)));
  }
  written_ = size();
  load_counters();
}

void TopicTable::load_counters() {
  for (Query query = database_.query("SELECT page, data FROM topic_counters"); query.next();) {
    const uint64_t page = query.integer(0);
    const std::optional<std::string_view> body = open_blob(query.bytes(1), page);
    if (!body) throw Damage(concat("page ", page, " of the sequence counters"));
    ByteReader reader(*body);
    for (size_t id = page * kTopicsPerPage; !reader.at_end(); ++id) {
      if (id >= size()) throw Damage(concat("topic ", id, " is missing"));
      topics_[id].given_sequence = topics_[id].last_sequence = topics_[id].closed_sequence =
          reader.read<uint64_t>();
      topics_[id].last_segment = reader.read<uint32_t>();
    }
  }
}

TopicId TopicTable::add(std::string_view name, int64_t creator) {
  ++created_by_[creator];
  const auto id = static_cast<TopicId>(size());
  const std::string_view kept = names_.emplace_back(name);
  topics_.push_back({.name = kept});
  by_name_.emplace(kept, id);
  in_order_.emplace(kept, id);
  page_lacks_from_.resize(std::max(page_lacks_from_.size(), id / kTopicsPerPage + 1));
  return id;
}

void TopicTable::take_back_last(int64_t creator) {
  by_name_.erase(topics_.back().name);
  in_order_.erase(topics_.back().name);
  topics_.pop_back();
  names_.pop_back();
  --created_by_[creator];
}

void TopicTable::write(Transaction& transaction, TopicId id, int64_t creator) {
  const std::string_view name = topics_[id].name;
  database_.run("INSERT INTO topics VALUES (?, ?, ?, ?)", id, name, checksum(name, id), creator);
  transaction.after_commit([this, id] { written_ = id + 1; });
}

size_t TopicTable::created_by(int64_t principal) const {
  const auto found = created_by_.find(principal);
  return found == created_by_.end() ? 0 : found->second;
}

void TopicTable::note_lag(TopicId id, SegmentId segment) {
  SegmentId& lacks_from = page_lacks_from_[id / kTopicsPerPage];
  if (lacks_from == 0) lacks_from = segment;
}

std::optional<SegmentId> TopicTable::write_counters(Transaction& transaction, SegmentId through, size_t limit,
                                                    std::optional<SegmentId> closing) {
  std::vector<std::pair<SegmentId, size_t>> lagging;
  for (size_t page = 0; page < page_lacks_from_.size(); ++page) {
    if (page_lacks_from_[page] != 0) lagging.emplace_back(page_lacks_from_[page], page);
  }
  std::sort(lagging.begin(), lagging.end());
  for (const auto& [lacks_from, page] : lagging) {
    if (lacks_from > through || limit-- == 0) return lacks_from;
    write_page(page, closing);
    transaction.after_commit([this, written = page] { page_lacks_from_[written] = 0; });
  }
  return std::nullopt;
}

void TopicTable::write_page(size_t page, std::optional<SegmentId> closing) {
  ByteBuffer blob;
  begin_blob(blob);
  for (size_t id = page * kTopicsPerPage; id < std::min(written_, (page + 1) * kTopicsPerPage); ++id) {
    const Topic& topic = topics_[id];
    const bool is_being_closed = closing && topic.is_in_tail();
    blob.append_be(is_being_closed ? topic.last_sequence : topic.closed_sequence);
    blob.append_be(is_being_closed ? *closing : topic.last_segment);
  }
  finish_blob(blob, page);
  database_.run("INSERT OR REPLACE INTO topic_counters VALUES (?, ?)", page, Blob{blob.view()});
}

}  // namespace pssp::store
