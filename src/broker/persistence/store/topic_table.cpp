#include "broker/persistence/store/topic_table.h"

#include <algorithm>

#include "broker/persistence/store/checksum.h"
#include "common/base/text.h"

// A page's body is `u64 sequence ‖ u32 segment` for each of its topics.
namespace pssp::store {

TopicTable::TopicTable(Database& database) : database_(database) {
  for (Query query = database_.query("SELECT id, name, checksum FROM topics ORDER BY id"); query.next();) {
    const uint64_t id = query.integer(0);
    if (id != size() || checksum(query.bytes(1), id) != query.integer(2)) {
      throw Damage(concat("the name of topic ", size()));
    }
    add(query.bytes(1));
  }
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
      topics_[id].last_sequence = topics_[id].sealed_sequence = reader.read<uint64_t>();
      topics_[id].last_segment = reader.read<uint32_t>();
    }
  }
}

TopicId TopicTable::add(std::string_view name) {
  const auto id = static_cast<TopicId>(size());
  const std::string_view kept = names_.emplace_back(name);
  topics_.push_back({.name = kept});
  by_name_.emplace(kept, id);
  in_order_.emplace(kept, id);
  page_lacks_from_.resize(std::max(page_lacks_from_.size(), id / kTopicsPerPage + 1));
  return id;
}

void TopicTable::write_from(TopicId first) {
  for (TopicId id = first; id < size(); ++id) {
    database_.run("INSERT INTO topics VALUES (?, ?, ?)", id, topics_[id].name,
                  checksum(topics_[id].name, id));
  }
}

void TopicTable::truncate(size_t size) {
  while (topics_.size() > size) {
    by_name_.erase(topics_.back().name);
    in_order_.erase(topics_.back().name);
    topics_.pop_back();
    names_.pop_back();
  }
}

void TopicTable::note_lag(TopicId id, SegmentId segment) {
  SegmentId& lacks_from = page_lacks_from_[id / kTopicsPerPage];
  if (lacks_from == 0) lacks_from = segment;
}

std::optional<SegmentId> TopicTable::write_counters(Transaction& transaction, SegmentId through, size_t limit,
                                                    std::optional<SegmentId> sealing) {
  std::vector<std::pair<SegmentId, size_t>> lagging;
  for (size_t page = 0; page < page_lacks_from_.size(); ++page) {
    if (page_lacks_from_[page] != 0) lagging.emplace_back(page_lacks_from_[page], page);
  }
  std::sort(lagging.begin(), lagging.end());
  for (const auto& [lacks_from, page] : lagging) {
    if (lacks_from > through || limit-- == 0) return lacks_from;
    write_page(page, sealing);
    transaction.after_commit([this, written = page] { page_lacks_from_[written] = 0; });
  }
  return std::nullopt;
}

void TopicTable::write_page(size_t page, std::optional<SegmentId> sealing) {
  ByteBuffer blob;
  begin_blob(blob);
  for (size_t id = page * kTopicsPerPage; id < std::min(size(), (page + 1) * kTopicsPerPage); ++id) {
    const Topic& topic = topics_[id];
    const bool is_being_sealed = sealing && topic.is_in_tail();
    blob.append_be(is_being_sealed ? topic.last_sequence : topic.sealed_sequence);
    blob.append_be(is_being_sealed ? *sealing : topic.last_segment);
  }
  finish_blob(blob, page);
  database_.run("INSERT OR REPLACE INTO topic_counters VALUES (?, ?)", page, Blob{blob.view()});
}

}  // namespace pssp::store
