#include "broker/persistence/store/erasure.h"

#include <algorithm>

#include "broker/persistence/store/checksum.h"
#include "common/wire/frame.h"

// All varints:
// body  requestedUnixMilliseconds ‖ beforeUnixMicroseconds ‖ beforeOffset ‖ endOffset ‖ filters
// A filter is `u16 n ‖ text[n]`. The checksum has no key, since a restore gives erasures other IDs.
namespace pssp::store {
namespace {

// Empty if the letter does not say.
std::string_view topic_of_original(const wire::Content& letter) {
  std::string_view topic;
  wire::for_each_header(letter.headers, [&topic](std::string_view name, std::string_view value) {
    if (name == "pssp-topic") topic = value;
  });
  return topic;
}

// It has the same size, so the index stays true of it.
std::string blank_content(const Record& record) {
  const std::string_view topic = wire::topic_of(record.content);
  std::string content(record.content.substr(0, sizeof(uint16_t) + topic.size()));
  content.resize(record.content.size());
  return content;
}

}  // namespace

bool holds_dead_letters(std::string_view topic) {
  return topic.starts_with("$dead/");
}

bool Erasure::matches(std::string_view topic) const {
  return std::any_of(filters.begin(), filters.end(),
                     [topic](const std::string& filter) { return wire::matches(filter, topic); });
}

ByteBuffer Erasure::pack() const {
  ByteBuffer blob;
  begin_blob(blob);
  for (const uint64_t number : {requested_unix_ms, before_unix_us, before_offset, end_offset})
    blob.append_varint(number);
  for (const std::string& filter : filters) blob.append_sized<uint16_t>(filter);
  finish_blob(blob, 0);
  return blob;
}

std::optional<Erasure> Erasure::parse(uint64_t id, std::string_view blob) {
  const std::optional<std::string_view> body = open_blob(blob, 0);
  if (!body) return std::nullopt;
  ByteReader reader(*body);
  Erasure erasure{
      id, {}, reader.read_varint(), reader.read_varint(), reader.read_varint(), reader.read_varint()};
  while (reader.ok() && !reader.at_end()) erasure.filters.emplace_back(reader.take_sized<uint16_t>());
  return reader.ok() ? std::optional(std::move(erasure)) : std::nullopt;
}

void ErasureSet::add(Erasure erasure) {
  const Erasure& kept = all_.emplace_back(std::move(erasure));
  for (const std::string& filter : kept.filters) by_filter_[filter].push_back(&kept);
}

template <typename Predicate>
const Erasure* ErasureSet::find_first(std::string_view topic, Predicate covers) {
  const Erasure* first = nullptr;
  if (empty() || topic.empty()) return first;
  by_filter_.match(topic, [&](const std::vector<const Erasure*>& erasures) {
    const auto found = std::find_if(erasures.begin(), erasures.end(), covers);
    if (found != erasures.end() && (first == nullptr || (*found)->id < first->id)) first = *found;
  });
  return first;
}

bool ErasureSet::matches(std::string_view topic) {
  return find_first(topic, [](const Erasure* /*erasure*/) { return true; }) != nullptr;
}

const Erasure* ErasureSet::find_by_offset(std::string_view topic, Offset offset) {
  return find_first(topic, [offset](const Erasure* erasure) { return offset < erasure->before_offset; });
}

const Erasure* ErasureSet::find_by_time(std::string_view topic, uint64_t stored_unix_us) {
  return find_first(topic, [=](const Erasure* erasure) { return stored_unix_us < erasure->before_unix_us; });
}

// Offsets and times are both compared, since a backup may come from another history than the erasure.
const Erasure* ErasureSet::find(const Record& record) {
  const std::optional<wire::Content> content = wire::parse_content(record.content, record.has_headers);
  if (!content) return nullptr;
  const Erasure* own = find_first(content->topic, [&](const Erasure* erasure) {
    return record.offset < erasure->before_offset && record.stored_unix_us < erasure->before_unix_us;
  });
  if (own != nullptr || !holds_dead_letters(content->topic)) return own;
  // A letter of an earlier release has 0 for its origin, and so goes whatever its original's time.
  return find_first(topic_of_original(*content), [&](const Erasure* erasure) {
    return record.offset < erasure->end_offset && record.traits.origin < erasure->before_offset;
  });
}

std::optional<Row> ErasureSet::blank(const Row& row) {
  Offset first_covered = empty() ? row.end_offset() : row.first_offset();
  while (first_covered < row.end_offset() && find(row.record(first_covered)) == nullptr) ++first_covered;
  if (first_covered == row.end_offset()) return std::nullopt;

  Row copy(row.first_offset(), row.stored_unix_us(), row.bytes().size());
  for (Offset offset = row.first_offset(); offset < row.end_offset(); ++offset) {
    Record record = row.record(offset);
    std::string content;
    if (find(record) != nullptr) {
      content = blank_content(record);
      record.content = content;
      record.has_headers = false;
      record.is_blank = true;
    }
    copy.add(record);
  }
  return copy;
}

}  // namespace pssp::store
