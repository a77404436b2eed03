#pragma once

#include <span>
#include <vector>

#include "broker/routing/filter_tree.h"
#include "common/base/byte_buffer.h"

namespace pssp::routing {

// A FilterTree that remembers the matches of the last topic, since messages come in bursts on one. A table of
// recent topics would save little over the walk, and cost more than the walk once the topics outgrew it.
template <typename T>
class CachedFilterTree {
 public:
  T& operator[](std::string_view filter) {
    topic_.clear();
    return tree_[filter];
  }

  T* find(std::string_view filter) { return tree_.find(filter); }

  void erase(std::string_view filter) {
    topic_.clear();
    tree_.erase(filter);
  }

  bool empty() const { return tree_.empty(); }

  // `topic` is valid. The result is good until the next call of any method.
  std::span<T* const> match(std::string_view topic) {
    if (topic != topic_.view()) look_up(topic);
    return matches_;
  }

 private:
  [[gnu::noinline]] void look_up(std::string_view topic) {
    topic_.clear();
    topic_.append(topic);
    matches_.clear();
    tree_.match(topic, [&](T& value) { matches_.push_back(&value); });
  }

  FilterTree<T> tree_;
  ByteBuffer topic_;  // The topic that `matches_` are for. Empty if they are stale, since no topic is.
  std::vector<T*> matches_;
};

}  // namespace pssp::routing
