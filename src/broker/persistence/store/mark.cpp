#include "broker/persistence/store/mark.h"

#include <algorithm>

// mark  varint publishId ‖ varint n ‖ n × (varint first − the last before ‖ varint last − first)
// key   varint principal ‖ producerId
namespace pssp::store {

size_t Mark::place_of(uint64_t publish_id) const {
  return std::partition_point(refused_.begin(), refused_.end(),
                              [=](const Run& run) { return run.last < publish_id; }) -
         refused_.begin();
}

bool Mark::has_stored(uint64_t publish_id) const {
  if (publish_id > publish_id_) return false;
  const size_t place = place_of(publish_id);
  return place == refused_.size() || publish_id < refused_[place].first;
}

void Mark::note_stored(uint64_t publish_id) {
  publish_id_ = std::max(publish_id_, publish_id);
  const size_t place = place_of(publish_id);
  if (place == refused_.size() || publish_id < refused_[place].first) return;
  const Run run = refused_[place];
  refused_.erase(refused_.begin() + place);
  if (publish_id < run.last) refused_.insert(refused_.begin() + place, {publish_id + 1, run.last});
  if (run.first < publish_id) add_run(place, {run.first, publish_id - 1});
}

void Mark::note_refused(uint64_t publish_id) {
  if (publish_id <= publish_id_) return;
  const size_t place = place_of(publish_id);
  if (place < refused_.size() && refused_[place].first <= publish_id) return;
  // No stored publish lies between a run that ends above the mark and this one.
  if (place > 0 && refused_[place - 1].last > publish_id_) {
    refused_[place - 1].last = publish_id;
  } else {
    add_run(place, {publish_id, publish_id});
  }
}

void Mark::take_back(uint64_t publish_id, const Mark& durable) {
  publish_id_ = durable.publish_id_;
  if (has_stored(publish_id)) add_run(place_of(publish_id), {publish_id, publish_id});
}

void Mark::add_run(size_t place, Run run) {
  refused_.insert(refused_.begin() + place, run);
  if (refused_.size() <= kMaxRefusedRuns) return;
  refused_[1].first = refused_[0].first;
  refused_.erase(refused_.begin());
}

void Mark::write(ByteBuffer& out) const {
  out.append_varint(publish_id_);
  out.append_varint(refused_.size());
  uint64_t previous = 0;
  for (const Run& run : refused_) {
    out.append_varint(run.first - previous);
    out.append_varint(run.last - run.first);
    previous = run.last;
  }
}

Mark Mark::read(ByteReader& reader) {
  Mark mark(reader.read_varint());
  uint64_t previous = 0;
  for (uint64_t count = reader.read_varint(); count > 0 && reader.ok(); --count) {
    const uint64_t first = previous + reader.read_varint();
    previous = first + reader.read_varint();
    mark.refused_.push_back({first, previous});
  }
  return mark;
}

ProducerKey::ProducerKey(int64_t principal, std::string_view producer_id) {
  ByteBuffer packed;
  packed.append_varint(principal);
  packed.append(producer_id);
  packed_ = std::string(packed.view());  // Assigning a view would leave room to grow.
}

int64_t ProducerKey::principal() const {
  return static_cast<int64_t>(ByteReader(packed_).read_varint());
}

std::string_view ProducerKey::producer_id() const {
  ByteReader reader(packed_);
  reader.read_varint();
  return reader.rest();
}

}  // namespace pssp::store
