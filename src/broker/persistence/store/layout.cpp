#include "broker/persistence/store/layout.h"

#include <algorithm>

#include "broker/persistence/store/checksum.h"

// All varints, and each offset, position and time counts from the end of the one before:
// body    n ‖ n chunks ‖ moments
// chunk   firstOffset ‖ offsets ‖ position ‖ bytes
// moment  firstOffset ‖ storedUnixMicroseconds
namespace pssp::store {

void Layout::add(const Row& row, uint64_t position, size_t chunk_bytes) {
  const uint64_t end_position = position + row.bytes().size();
  if (chunks_.empty() || end_position - chunks_.back().position > chunk_bytes)
    chunks_.push_back({{row.first_offset()}, position});
  chunks_.back().offsets.end = row.end_offset();
  chunks_.back().bytes = end_position - chunks_.back().position;

  if (!moments_.empty() && row.stored_unix_us() <= last_moment_.unix_us) return;
  moments_.append_varint(row.first_offset() - last_moment_.first_offset);
  moments_.append_varint(row.stored_unix_us() - last_moment_.unix_us);
  note_moment({row.first_offset(), row.stored_unix_us()}, moments_.size());
}

void Layout::note_moment(const Moment& moment, size_t next_at) {
  last_moment_ = moment;
  ++moment_count_;
  if (moment_count_ % kMomentsPerLandmark == 0) landmarks_.push_back({moment, next_at});
}

const Chunk* Layout::chunk_of(Offset offset) const {
  const auto found = std::partition_point(
      chunks_.begin(), chunks_.end(), [offset](const Chunk& chunk) { return chunk.offsets.end <= offset; });
  return found != chunks_.end() && found->offsets.holds(offset) ? &*found : nullptr;
}

template <typename Predicate>
std::pair<Layout::Moment, std::optional<Layout::Moment>> Layout::split_moments(Predicate is_early) const {
  const auto late = std::partition_point(landmarks_.begin(), landmarks_.end(),
                                         [&](const Landmark& landmark) { return is_early(landmark.moment); });
  auto [early, next_at] = late == landmarks_.begin() ? Landmark() : *std::prev(late);
  for (ByteReader reader(moments_.view().substr(next_at)); !reader.at_end();) {
    const Moment next{early.first_offset + reader.read_varint(), early.unix_us + reader.read_varint()};
    if (!is_early(next)) return {early, next};
    early = next;
  }
  return {early, std::nullopt};
}

StoredTime Layout::stored_time(Offset offset, OffsetRange offsets) const {
  const auto [early, late] =
      offset >= last_moment_.first_offset
          ? std::pair(last_moment_, std::optional<Moment>())
          : split_moments([offset](const Moment& moment) { return moment.first_offset <= offset; });
  // Only a message whose row was lost can lie before the first moment.
  return {{std::max(offsets.first, early.first_offset), late ? late->first_offset : offsets.end},
          early.first_offset == 0 && late ? late->unix_us : early.unix_us};
}

std::optional<Offset> Layout::find_time(uint64_t unix_us) const {
  const auto [early, late] =
      split_moments([unix_us](const Moment& moment) { return moment.unix_us < unix_us; });
  return late ? std::optional(late->first_offset) : std::nullopt;
}

ByteBuffer Layout::pack(SegmentId segment) const {
  ByteBuffer blob;
  begin_blob(blob);
  blob.append_varint(chunks_.size());
  Chunk previous;
  for (const Chunk& chunk : chunks_) {
    blob.append_varint(chunk.offsets.first - previous.offsets.end);
    blob.append_varint(chunk.offsets.end - chunk.offsets.first);
    blob.append_varint(chunk.position - (previous.position + previous.bytes));
    blob.append_varint(chunk.bytes);
    previous = chunk;
  }
  blob.append(moments_.view());
  finish_blob(blob, segment);
  return blob;
}

std::optional<Layout> Layout::parse(SegmentId segment, std::string_view blob) {
  const std::optional<std::string_view> body = open_blob(blob, segment);
  if (!body) return std::nullopt;
  Layout layout;
  ByteReader reader(*body);
  Chunk chunk;
  for (uint64_t count = reader.read_varint(); count > 0 && reader.ok(); --count) {
    chunk.offsets.first = chunk.offsets.end + reader.read_varint();
    chunk.offsets.end = chunk.offsets.first + reader.read_varint();
    chunk.position += chunk.bytes + reader.read_varint();
    chunk.bytes = reader.read_varint();
    layout.chunks_.push_back(chunk);
  }
  if (!reader.ok()) return std::nullopt;
  layout.moments_.append(reader.rest());
  while (!reader.at_end()) {
    const Moment moment{layout.last_moment_.first_offset + reader.read_varint(),
                        layout.last_moment_.unix_us + reader.read_varint()};
    layout.note_moment(moment, layout.moments_.size() - reader.rest().size());
  }
  return layout;
}

}  // namespace pssp::store
