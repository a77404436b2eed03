#include "broker/persistence/store/topic_table.h"

#include <algorithm>

#include "broker/persistence/store/checksum.h"
#include "common/base/text.h"

// A page's body is `u64 sequence ‖ u32 segment` for each of its topics.
namespace pssp::store {
namespace {

// The hash is short, which bounds the table of retired topics. Where two names share one, the later topic
// merely starts at a higher sequence.
uint64_t retired_hash(std::string_view name) {
  constexpr uint64_t kMaxRetiredRows = 1 << 24;
  return checksum(name, 0) % kMaxRetiredRows;
}

}  // namespace

TopicTable::TopicTable(Database& database)
    : database_(database), has_retired_(database.integer("SELECT 1 FROM retired_topics LIMIT 1") != 0) {
  const size_t rows = database_.integer("SELECT count(*) FROM topics");
  topics_.reserve(rows);
  by_name_.reserve(rows);
  for (Query query = database_.query("SELECT id, name, checksum, creator FROM topics ORDER BY id");
       query.next();) {
    const uint64_t id = query.integer(0);
    if (id != size() || checksum(query.bytes(1), id) != query.integer(2)) {
      throw Damage(concat("the name of topic ", size()));
    }
    put(static_cast<TopicId>(id), query.bytes(1), static_cast<int64_t>(query.integer(3)));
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

uint64_t TopicTable::retired_sequence(std::string_view name) {
  if (!has_retired_) return 0;
  return database_.integer("SELECT sequence FROM retired_topics WHERE hash = ?", retired_hash(name));
}

uint64_t TopicTable::last_sequence_of(std::string_view name) {
  const std::optional<TopicId> id = find(name);
  return id && topics_[*id].last_sequence != 0 ? topics_[*id].last_sequence : retired_sequence(name);
}

void TopicTable::begin_matching(std::string_view filter) {
  if (filter == filter_) return;
  filter_ = filter;
  if (++filter_changes_ != 0) return;
  for (Topic& topic : topics_) topic.matched_at = 0;
  filter_changes_ = 1;
}

TopicId TopicTable::add(std::string_view name, int64_t creator) {
  const auto returning = retiring_.find(name);
  const TopicId id = returning != retiring_.end() ? returning->second.id
                     : vacant_.empty()            ? static_cast<TopicId>(size())
                                                  : *vacant_.begin();
  put(id, name, creator);
  topics_[id].given_sequence = retired_sequence(name);
  return id;
}

void TopicTable::put(TopicId id, std::string_view name, int64_t creator) {
  if (id == size()) {
    topics_.emplace_back();
    names_.emplace_back();
    page_lacks_from_.resize(std::max(page_lacks_from_.size(), id / kTopicsPerPage + 1));
  }
  if (name.empty()) {
    vacant_.insert(id);
    return;
  }
  vacant_.erase(id);
  names_[id] = name;
  topics_[id] = {.name = names_[id], .creator = creator};
  by_name_.emplace(names_[id], id);
  in_order_.emplace(names_[id], id);
  ++created_by_[creator];
}

void TopicTable::forget(TopicId id) {
  const Topic& topic = topics_[id];
  by_name_.erase(topic.name);
  in_order_.erase(topic.name);
  uint32_t& created = created_by_[topic.creator];
  --created;
  if (created == 0) created_by_.erase(topic.creator);
  topics_[id] = {};
  names_[id].clear();
  names_[id].shrink_to_fit();
}

// An ID that was vacant has a row in SQLite, and a new one has none.
void TopicTable::take_back(TopicId id) {
  const bool is_retiring = retiring_.contains(topics_[id].name);
  forget(id);
  if (id >= written_) {
    topics_.pop_back();
    names_.pop_back();
  } else if (!is_retiring) {
    vacant_.insert(id);
  }
}

void TopicTable::write_name(TopicId id, std::string_view name, int64_t creator) {
  database_.run("INSERT OR REPLACE INTO topics VALUES (?, ?, ?, ?)", id, name, checksum(name, id), creator);
}

void TopicTable::write(Transaction& transaction, TopicId id) {
  write_name(id, topics_[id].name, topics_[id].creator);
  transaction.after_commit([this, id] { written_ = std::max<size_t>(written_, id + 1); });
}

void TopicTable::retire(Transaction& transaction, std::span<const TopicId> ids) {
  for (size_t i = 0; i < ids.size(); ++i) {
    const Topic& topic = topics_[ids[i]];
    database_.run(
        "INSERT INTO retired_topics VALUES (?1, ?2) ON CONFLICT DO UPDATE SET sequence = max(sequence, ?2)",
        retired_hash(topic.name), topic.last_sequence);
    write_name(ids[i], "", 0);
    const size_t page = ids[i] / kTopicsPerPage;
    if (i == 0 || ids[i - 1] / kTopicsPerPage != page) write_page(page, std::nullopt, ids);
  }
  transaction.after_commit([this, retired = std::vector(ids.begin(), ids.end())] {
    for (const TopicId id : retired) {
      Retiring& entry = retiring_[names_[id]];
      entry = {id, entry.times + 1};
      forget(id);
    }
    has_retired_ = true;
    ++retirements_;
  });
}

void TopicTable::end_retirement(std::span<const std::string> names) {
  for (const std::string& name : names) {
    const auto found = retiring_.find(name);
    Retiring& entry = found->second;
    --entry.times;
    if (entry.times > 0) continue;
    if (topics_[entry.id].name.empty()) vacant_.insert(entry.id);
    retiring_.erase(found);
  }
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

void TopicTable::write_page(size_t page, std::optional<SegmentId> closing,
                            std::span<const TopicId> retiring) {
  ByteBuffer blob;
  begin_blob(blob);
  for (size_t id = page * kTopicsPerPage; id < std::min(written_, (page + 1) * kTopicsPerPage); ++id) {
    const Topic topic = std::binary_search(retiring.begin(), retiring.end(), id) ? Topic() : topics_[id];
    const bool is_being_closed = closing && topic.is_in_tail();
    blob.append_be(is_being_closed ? topic.last_sequence : topic.closed_sequence);
    blob.append_be(is_being_closed ? *closing : topic.last_segment);
  }
  finish_blob(blob, page);
  database_.run("INSERT OR REPLACE INTO topic_counters VALUES (?, ?)", page, Blob{blob.view()});
}

}  // namespace pssp::store
