#include "broker/persistence/store/postings.h"

#include "broker/persistence/store/checksum.h"
#include "common/base/text.h"

// body     runs, in topic order
// run      varint topic − the one before ‖ varint lastSequence ‖ varint previousSegment ‖ varint n ‖
// postings[n] posting  varint offset − the one before ‖ varint (bytes × 2 + expires) ‖ [varint
// expiresUnixMilliseconds]
namespace pssp::store {
namespace {

// Two fit in a page.
constexpr size_t kChunkBytes = 1900;

uint64_t chunk_key(SegmentId segment, TopicId topic) {
  return uint64_t{segment} << 32 | topic;
}

// Yields the runs of a chunk.
class RunReader {
 public:
  RunReader(uint64_t key, std::string_view blob) : reader_(body_of(key, blob)), topic_(key & UINT32_MAX) {}

  std::optional<TopicRun> next() {
    if (reader_.at_end()) return std::nullopt;
    topic_ += reader_.read_varint();
    return TopicRun{topic_, reader_.read_varint(), static_cast<SegmentId>(reader_.read_varint()),
                    reader_.take(reader_.read_varint())};
  }

 private:
  static std::string_view body_of(uint64_t key, std::string_view blob) {
    const std::optional<std::string_view> body = open_blob(blob, key);
    if (!body) throw Damage(concat("the index of segment ", key >> 32));
    return *body;
  }

  ByteReader reader_;
  TopicId topic_;
};

}  // namespace

void TopicRun::unpack(const Segment& segment, Offset from, size_t max_size, std::vector<Posting>& out) const {
  Posting posting{.offset = segment.first_offset, .topic = topic};
  for (ByteReader reader(packed); !reader.at_end() && out.size() < max_size;) {
    posting.offset += reader.read_varint();
    const uint64_t bytes_and_flag = reader.read_varint();
    posting.bytes = bytes_and_flag >> 1;
    posting.expires_unix_ms = (bytes_and_flag & 1) != 0 ? reader.read_varint() : 0;
    if (posting.offset >= from) out.push_back(posting);
  }
}

void PostingsWriter::add_posting(const Posting& posting) {
  const bool expires = posting.expires_unix_ms != 0;
  run_.append_varint(posting.offset - std::exchange(last_offset_, posting.offset));
  run_.append_varint(uint64_t{posting.bytes} << 1 | static_cast<uint64_t>(expires));
  if (expires) run_.append_varint(posting.expires_unix_ms);
}

void PostingsWriter::end_topic(TopicId topic, uint64_t last_sequence, SegmentId previous_segment) {
  // A busy topic gets a chunk to itself, so that looking up its neighbours stays cheap.
  if (chunk_.size() + run_.size() > kChunkBytes) write_chunk();
  if (chunk_.empty()) {
    begin_blob(chunk_);
    first_topic_ = last_topic_ = topic;
  }
  chunk_.append_varint(topic - std::exchange(last_topic_, topic));
  chunk_.append_varint(last_sequence);
  chunk_.append_varint(previous_segment);
  chunk_.append_varint(run_.size());
  chunk_.append(run_.view());
  run_.clear();
  last_offset_ = segment_.first_offset;
}

uint64_t PostingsWriter::finish() {
  write_chunk();
  return bytes_;
}

void PostingsWriter::write_chunk() {
  if (chunk_.empty()) return;
  const uint64_t key = chunk_key(segment_.id, first_topic_);
  finish_blob(chunk_, key);
  database_.run("INSERT INTO postings VALUES (?, ?)", key, Blob{chunk_.view()});
  bytes_ += chunk_.size();
  chunk_.clear();
}

std::optional<TopicRun> PostingsTable::find(SegmentId segment, TopicId topic) {
  Query query = database_.query(
      "SELECT segment_and_topic, data FROM postings WHERE segment_and_topic BETWEEN ? AND ? "
      "ORDER BY segment_and_topic DESC LIMIT 1",
      chunk_key(segment, 0), chunk_key(segment, topic));
  if (!query.next()) return std::nullopt;
  chunk_.clear();
  chunk_.append(query.bytes(1));
  RunReader runs(query.integer(0), chunk_.view());
  while (const std::optional<TopicRun> run = runs.next()) {
    ++examined_;
    if (run->topic >= topic) return run->topic == topic ? run : std::nullopt;
  }
  return std::nullopt;
}

void PostingsTable::for_each_run(SegmentId segment, const std::function<void(const TopicRun&)>& visit) {
  Query query =
      database_.query("SELECT segment_and_topic, data FROM postings WHERE segment_and_topic BETWEEN ? AND ?",
                      chunk_key(segment, 0), chunk_key(segment, UINT32_MAX));
  while (query.next()) {
    RunReader runs(query.integer(0), query.bytes(1));
    while (const std::optional<TopicRun> run = runs.next()) visit(*run);
  }
}

std::span<const Posting> PostingsTable::all(const Segment& segment) {
  for (const Unpacked& recent : recent_) {
    if (recent.segment == segment.id) return recent.postings;
  }
  Unpacked& unpacked = recent_[next_to_replace_++ % recent_.size()];
  unpacked.segment = 0;
  unpacked.postings.resize(segment.end_offset - segment.first_offset);
  size_t found = 0;
  std::vector<Posting> of_topic;
  for_each_run(segment.id, [&](const TopicRun& run) {
    of_topic.clear();
    run.unpack(segment, 0, SIZE_MAX, of_topic);
    for (const Posting& posting : of_topic) {
      if (posting.offset >= segment.end_offset) throw Damage(concat("the bounds of segment ", segment.id));
      unpacked.postings[posting.offset - segment.first_offset] = posting;
    }
    found += of_topic.size();
  });
  if (found != unpacked.postings.size()) throw Damage(concat("the index of segment ", segment.id));
  unpacked.segment = segment.id;
  examined_ += found;
  return unpacked.postings;
}

void PostingsTable::erase(SegmentId segment) {
  database_.run("DELETE FROM postings WHERE segment_and_topic BETWEEN ? AND ?", chunk_key(segment, 0),
                chunk_key(segment, UINT32_MAX));
}

}  // namespace pssp::store
