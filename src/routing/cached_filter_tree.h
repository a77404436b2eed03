#pragma once

#include <span>
#include <vector>

#include "routing/filter_tree.h"

namespace pssp::routing {

// A FilterTree that remembers the matches of recent topics. A topic has one slot, which it takes over from
// whichever had it, and adding or erasing a filter outdates all slots at once.
template <typename T>
class CachedFilterTree {
 public:
  static constexpr size_t kSlots = 2048;

  T& operator[](std::string_view filter) {
    if (T* value = tree_.find(filter)) return *value;
    ++generation_;
    return tree_[filter];
  }

  T* find(std::string_view filter) { return tree_.find(filter); }

  void erase(std::string_view filter) {
    ++generation_;
    tree_.erase(filter);
  }

  bool empty() const { return tree_.empty(); }

  // Good until the next call of any method.
  std::span<T* const> match(std::string_view topic) {
    // Messages come in bursts on one topic, which need no hash.
    if (!is_current(slots_[last_slot_], topic)) look_up(topic);
    return slots_[last_slot_].matches;
  }

 private:
  struct Slot {
    uint64_t generation = 0;
    std::string topic;
    std::vector<T*> matches;
  };

  bool is_current(const Slot& slot, std::string_view topic) const {
    return slot.generation == generation_ && slot.topic == topic;
  }

  [[gnu::noinline]] void look_up(std::string_view topic) {
    last_slot_ = absl::Hash<absl::string_view>()(for_hashing(topic)) % kSlots;
    Slot& slot = slots_[last_slot_];
    if (is_current(slot, topic)) return;
    slot.generation = generation_;
    slot.topic = topic;
    slot.matches.clear();
    tree_.match(topic, [&](T& value) { slot.matches.push_back(&value); });
  }

  FilterTree<T> tree_;
  std::vector<Slot> slots_{kSlots};
  size_t last_slot_ = 0;
  uint64_t generation_ = 1;
};

}  // namespace pssp::routing
