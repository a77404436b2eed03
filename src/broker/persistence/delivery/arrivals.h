#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "broker/persistence/store/types.h"

namespace pssp::delivery {

// The newest postings that match one filter. The cursors of that filter that keep up read them from here
// instead of searching the log, so a commit costs the same however many cursors there are. Nothing depends on
// a posting being kept: a cursor that finds its place gone searches the log.
class Arrivals {
 public:
  // The most postings that are kept for each cursor that reads them, and for all of them together.
  static constexpr size_t kMaxPerReader = 2048;
  static constexpr size_t kMaxPostings = 32'768;

  size_t readers = 0;

  // Whether every matching message from `from` to the end of the log is here.
  bool covers(store::Offset from) const { return from >= complete_from_; }
  size_t size() const { return postings_.size(); }

  // The postings at or after `from`, valid until the next change.
  std::span<const store::Posting> since(store::Offset from) const {
    if (postings_.empty() || postings_.back().offset < from) return {};
    return {std::partition_point(postings_.begin(), postings_.end(),
                                 [from](const store::Posting& posting) { return posting.offset < from; }),
            postings_.end()};
  }

  void add(const store::Posting& posting) {
    if (postings_.size() >= std::min(kMaxPerReader * readers, kMaxPostings)) drop(postings_.size() / 2);
    postings_.push_back(posting);
  }

  // For when every reader has read them all.
  void clear() { drop(postings_.size()); }

  // Matching messages before `offset` may exist that were not added.
  void skip_to(store::Offset offset) {
    clear();
    complete_from_ = offset;
  }

 private:
  // A quiet filter keeps no larger buffer than this, since a fleet has a filter for each device.
  static constexpr size_t kIdleCapacity = 8;

  void drop(size_t count) {
    if (count == 0) return;
    complete_from_ = postings_[count - 1].offset + 1;
    postings_.erase(postings_.begin(), postings_.begin() + static_cast<ptrdiff_t>(count));
    if (postings_.empty() && postings_.capacity() > kIdleCapacity) postings_.shrink_to_fit();
  }

  std::vector<store::Posting> postings_;
  store::Offset complete_from_ = 0;
};

}  // namespace pssp::delivery
