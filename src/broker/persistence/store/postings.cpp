#include "broker/persistence/store/postings.h"

#include <algorithm>

#include "broker/persistence/store/budget.h"
#include "broker/persistence/store/checksum.h"
#include "common/base/text.h"

// All varints:
// body     runs, in topic order
// run      topic − the one before ‖ lastSequence ‖ previousSegment ‖ n ‖ n bytes of postings
// posting  offset − the one before ‖ bytes × 2 + expires ‖ [expiresUnixMilliseconds]
//          ‖ [lastSequence − sequence], which only a thinned segment has
namespace pssp::store {
namespace {

// Two fit in a page.
constexpr size_t kPostingsBlobBytes = 1900;

uint64_t postings_key(SegmentId segment, TopicId topic) {
  return uint64_t{segment} << 32 | topic;
}

// Yields the runs of a blob.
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

// Yields the postings of a run.
class PostingReader {
 public:
  PostingReader(const TopicRun& run, const Segment& segment)
      : reader_(run.packed), is_thinned_(segment.is_thinned), posting_{segment.first_offset, run.topic} {}

  // Null after the last, and valid until the next call.
  const Posting* next() {
    if (reader_.at_end()) return nullptr;
    posting_.offset += reader_.read_varint();
    const uint64_t bytes_and_flag = reader_.read_varint();
    posting_.bytes = bytes_and_flag >> 1;
    posting_.expires_unix_ms = (bytes_and_flag & 1) != 0 ? reader_.read_varint() : 0;
    if (is_thinned_) sequences_before_last_ = reader_.read_varint();
    return &posting_;
  }
  // How far that posting's sequence is below the run's last. Only a thinned segment says so.
  uint64_t sequences_before_last() const { return sequences_before_last_; }

 private:
  ByteReader reader_;
  bool is_thinned_;
  Posting posting_;
  uint64_t sequences_before_last_ = 0;
};

}  // namespace

void write_segment_row(Database& database, const Segment& segment) {
  database.run("INSERT OR REPLACE INTO segments VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", segment.id,
               segment.first_offset, segment.end_offset, segment.last_stored_unix_us, segment.bytes,
               segment.first_stored_unix_us, segment.file, segment.file_bytes, segment.row_bytes,
               segment.is_carried, segment.is_thinned, segment.has_expiry);
}

void TopicRun::unpack(const Segment& segment, Offset from, size_t max_size, std::vector<Posting>& out) const {
  for (PostingReader reader(*this, segment); const Posting* posting = reader.next();) {
    if (out.size() >= max_size) return;
    if (posting->offset >= from) out.push_back(*posting);
  }
}

std::vector<Indexed> TopicRun::unpack_with_sequences(const Segment& segment) const {
  std::vector<Indexed> all;
  for (PostingReader reader(*this, segment); const Posting* posting = reader.next();)
    all.push_back({*posting, last_sequence - reader.sequences_before_last()});
  for (size_t i = 0; i < all.size() && !segment.is_thinned; ++i) all[i].sequence -= all.size() - 1 - i;
  return all;
}

void PostingsWriter::add_posting(const Posting& posting, uint64_t sequences_before_last) {
  const bool expires = posting.expires_unix_ms != 0;
  run_.append_varint(posting.offset - std::exchange(last_offset_, posting.offset));
  run_.append_varint(uint64_t{posting.bytes} << 1 | static_cast<uint64_t>(expires));
  if (expires) run_.append_varint(posting.expires_unix_ms);
  if (segment_.is_thinned) run_.append_varint(sequences_before_last);
}

void PostingsWriter::end_topic(TopicId topic, uint64_t last_sequence, SegmentId previous_segment) {
  // A busy topic gets a blob to itself, so that looking up its neighbours stays cheap.
  if (blob_.size() + run_.size() > kPostingsBlobBytes) write_blob();
  if (blob_.empty()) {
    begin_blob(blob_);
    first_topic_ = last_topic_ = topic;
  }
  blob_.append_varint(topic - std::exchange(last_topic_, topic));
  blob_.append_varint(last_sequence);
  blob_.append_varint(previous_segment);
  blob_.append_varint(run_.size());
  blob_.append(run_.view());
  run_.clear();
  last_offset_ = segment_.first_offset;
}

uint64_t PostingsWriter::finish() {
  write_blob();
  return bytes_;
}

void PostingsWriter::write_blob() {
  if (blob_.empty()) return;
  const uint64_t key = postings_key(segment_.id, first_topic_);
  finish_blob(blob_, key);
  database_.run("INSERT INTO postings VALUES (?, ?)", key, Blob{blob_.view()});
  bytes_ += blob_.size();
  blob_.clear();
}

std::optional<TopicRun> PostingsTable::find(SegmentId segment, TopicId topic) {
  examined_ += cost::kSearch * cost::kPostingsPerOperation / 2;
  Query query = database_.query(
      "SELECT segment_and_topic, data FROM postings WHERE segment_and_topic BETWEEN ? AND ? "
      "ORDER BY segment_and_topic DESC LIMIT 1",
      postings_key(segment, 0), postings_key(segment, topic));
  if (!query.next()) return std::nullopt;
  blob_.clear();
  blob_.append(query.bytes(1));
  RunReader runs(query.integer(0), blob_.view());
  while (const std::optional<TopicRun> run = runs.next()) {
    ++examined_;
    if (run->topic >= topic) return run->topic == topic ? run : std::nullopt;
  }
  return std::nullopt;
}

void PostingsTable::for_each_run(SegmentId segment, const std::function<void(const TopicRun&)>& visit) {
  Query query =
      database_.query("SELECT segment_and_topic, data FROM postings WHERE segment_and_topic BETWEEN ? AND ?",
                      postings_key(segment, 0), postings_key(segment, UINT32_MAX));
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
  std::vector<Posting>& postings = unpacked.postings;
  // A whole segment's offsets are close together, so placing each posting is cheaper than sorting.
  postings.assign(segment.is_carried ? 0 : segment.end_offset - segment.first_offset, {});
  size_t count = 0;
  for_each_run(segment.id, [&](const TopicRun& run) {
    for (PostingReader reader(run, segment); const Posting* posting = reader.next(); ++count) {
      if (!segment.offsets().holds(posting->offset))
        throw Damage(concat("the bounds of segment ", segment.id));
      (segment.is_carried ? postings.emplace_back() : postings[posting->offset - segment.first_offset]) =
          *posting;
    }
  });
  if (segment.is_carried) {
    std::sort(postings.begin(), postings.end(),
              [](const Posting& a, const Posting& b) { return a.offset < b.offset; });
  } else if (segment.is_thinned) {
    std::erase_if(postings, [](const Posting& posting) { return posting.offset == 0; });
  } else if (count != postings.size()) {
    throw Damage(concat("the index of segment ", segment.id));
  }
  unpacked.segment = segment.id;
  examined_ += postings.size();
  return postings;
}

void PostingsTable::erase(SegmentId segment) {
  for (Unpacked& recent : recent_) {
    if (recent.segment == segment) recent.segment = 0;
  }
  const Database::PlainDeletion plain(database_);
  database_.run("DELETE FROM postings WHERE segment_and_topic BETWEEN ? AND ?", postings_key(segment, 0),
                postings_key(segment, UINT32_MAX));
}

}  // namespace pssp::store
