#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/base/byte_buffer.h"

namespace pssp::store {

// Which of a producer's publishes are stored: all up to publish_id(), but for those that were refused.
class Mark {
 public:
  // Past this many separate runs of refusals, the oldest two are joined. A resend of what lay between them is
  // then stored again, which is the safe way to be wrong.
  static constexpr size_t kMaxRefusedRuns = 256;

  Mark() = default;
  explicit Mark(uint64_t publish_id) : publish_id_(publish_id) {}

  // The highest that is stored; 0 for none.
  uint64_t publish_id() const { return publish_id_; }
  bool has_stored(uint64_t publish_id) const;

  void note_stored(uint64_t publish_id);
  // Changes nothing for a publish that was stored before.
  void note_refused(uint64_t publish_id);
  // Undoes note_stored() for a commit that failed. `durable` is the producer's mark on disk.
  void take_back(uint64_t publish_id, const Mark& durable);

  void write(ByteBuffer& out) const;
  static Mark read(ByteReader& reader);

 private:
  struct Run {
    uint64_t first;
    uint64_t last;
  };

  // The first run that ends at or after this ID.
  size_t place_of(uint64_t publish_id) const;
  void add_run(size_t place, Run run);

  uint64_t publish_id_ = 0;
  std::vector<Run> refused_;  // In rising order.
};

// A producerId within its principal, packed into the bytes by which marks are stored and found.
class ProducerKey {
 public:
  ProducerKey(int64_t principal, std::string_view producer_id);
  explicit ProducerKey(std::string_view packed) : packed_(packed) {}

  int64_t principal() const;
  std::string_view producer_id() const;
  std::string_view packed() const { return packed_; }

  bool operator==(const ProducerKey&) const = default;

 private:
  std::string packed_;
};

}  // namespace pssp::store
