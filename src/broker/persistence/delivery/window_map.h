#pragma once

#include <absl/container/btree_map.h>

#include <algorithm>
#include <boost/iterator/iterator_facade.hpp>
#include <cstdint>
#include <vector>

#include "common/base/failure.h"
#include "common/base/lazy.h"

namespace pssp::delivery {

// An ordered map for what is sent and not yet answered: keys mostly arrive in ascending order, and leave soon
// after in about the same order. A tree would spend most of a delivery's time on balancing and allocating for
// that, so such keys go to the end of a vector, where erasing only marks them. A key that comes out of order
// moves them all to a tree, which each can meet only once. So every operation takes amortised logarithmic
// time at worst.
//
// Adding or erasing a key invalidates all iterators and references. It holds no memory while it is empty.
template <typename Value>
class WindowMap {
  using Item = std::pair<const uint64_t, Value>;
  using Tree = absl::btree_map<uint64_t, Value>;

  struct Slot {
    // A slot that is put together on the stack and then copied makes the CPU wait for its own stores.
    Slot(uint64_t key, const Value& value) : item(key, value) {}

    Item item;
    // For an erased slot: how many slots from this one on are known to be erased. Searches raise it.
    mutable uint32_t erased_run = 0;

    bool is_erased() const { return erased_run > 0; }
  };

  // It goes through the tree, and then through the slots.
  template <typename Map, typename Visible>
  class Iterator
      : public boost::iterator_facade<Iterator<Map, Visible>, Visible, std::bidirectional_iterator_tag> {
   public:
    Iterator() = default;

   private:
    friend WindowMap;
    friend boost::iterator_core_access;

    Iterator(Map& map, Tree::const_iterator in_tree, size_t slot)
        : map_(&map), in_tree_(in_tree), slot_(slot) {}

    bool is_in_tree() const { return in_tree_ != map_->tree_->end(); }
    // Whoever has a map that is not const may change its values.
    Visible& dereference() const {
      return is_in_tree() ? const_cast<Visible&>(*in_tree_) : map_->slots_[slot_].item;
    }
    bool equal(const Iterator& other) const { return slot_ == other.slot_ && in_tree_ == other.in_tree_; }
    void increment() {
      if (is_in_tree()) {
        ++in_tree_;
      } else {
        slot_ = map_->unerased_from(slot_ + 1);
      }
    }
    void decrement() {
      if (slot_ == map_->first_slot_) {
        --in_tree_;
        return;
      }
      --slot_;
      while (map_->slots_[slot_].is_erased()) --slot_;
    }

    Map* map_ = nullptr;
    Tree::const_iterator in_tree_;
    size_t slot_ = 0;  // The map's first, while it is in the tree.
  };

 public:
  using iterator = Iterator<WindowMap, Item>;
  using const_iterator = Iterator<const WindowMap, const Item>;

  bool empty() const { return slots_.empty() && tree_->empty(); }
  size_t size() const { return tree_->size() + unerased_; }

  iterator begin() { return {*this, tree_->begin(), first_slot_}; }
  iterator end() { return {*this, tree_->end(), slots_.size()}; }
  const_iterator begin() const { return {*this, tree_->begin(), first_slot_}; }
  const_iterator end() const { return {*this, tree_->end(), slots_.size()}; }

  iterator lower_bound(uint64_t key) { return lower_bound_in<iterator>(*this, key); }
  iterator find(uint64_t key) { return find_in(*this, key); }
  const_iterator lower_bound(uint64_t key) const { return lower_bound_in<const_iterator>(*this, key); }
  const_iterator find(uint64_t key) const { return find_in(*this, key); }

  Value& at(uint64_t key) {
    const iterator found = find(key);
    PSSP_CHECK(found != end());
    return found->second;
  }

  // Adds the key, or replaces its value.
  Value& put(uint64_t key, const Value& value) {
    const bool is_last =
        slots_.empty() ? tree_->empty() || key > tree_->rbegin()->first : key > slots_.back().item.first;
    if (!is_last) [[unlikely]]
      return put_out_of_order(key, value);
    if (slots_.size() == slots_.capacity()) make_room();
    ++unerased_;
    return slots_.emplace_back(key, value).item.second;
  }

  void erase(iterator position) {
    if (position.is_in_tree()) {
      tree_.edit().erase(position.in_tree_);
      if (tree_->empty()) tree_.reset();
      return;
    }
    slots_[position.slot_].erased_run = 1;
    if (--unerased_ == 0) return drop_slots();
    first_slot_ = static_cast<uint32_t>(unerased_from(first_slot_));
    // A key that stays behind must not keep the room of a large window.
    if (slots_.size() > kSparseFrom && slots_.size() > kMostSlotsPerKey * unerased_) make_room();
  }

  void clear() {
    tree_.reset();
    drop_slots();
  }

 private:
  static constexpr size_t kSparseFrom = 256;
  static constexpr size_t kMostSlotsPerKey = 8;

  template <typename Result>
  static Result lower_bound_in(auto& map, uint64_t key) {
    const Tree& tree = *map.tree_;
    if (!tree.empty() && key <= tree.rbegin()->first) return {map, tree.lower_bound(key), map.first_slot_};
    const auto first = map.slots_.begin() + map.first_slot_;
    const auto is_before = [key](const Slot& slot) { return slot.item.first < key; };
    if (first == map.slots_.end() || !is_before(*first)) return {map, tree.end(), map.first_slot_};
    // Keys differ by one at least, so the slot is no further on than this. Mostly they differ by just one.
    const auto limit = first + std::min<uint64_t>(key - first->item.first, map.slots_.end() - first);
    const auto found = is_before(*std::prev(limit)) ? limit : std::partition_point(first, limit, is_before);
    return {map, tree.end(), map.unerased_from(found - map.slots_.begin())};
  }

  static auto find_in(auto& map, uint64_t key) {
    const auto found = map.lower_bound(key);
    return found != map.end() && found->first == key ? found : map.end();
  }

  size_t unerased_from(size_t slot) const {
    size_t found = slot;
    while (found < slots_.size() && slots_[found].is_erased()) found += slots_[found].erased_run;
    while (slot < found) {
      const size_t next = slot + slots_[slot].erased_run;
      slots_[slot].erased_run = static_cast<uint32_t>(found - slot);
      slot = next;
    }
    return found;
  }

  // Moves the keys to a new vector with room for as many again.
  void make_room() {
    std::vector<Slot> slots;
    slots.reserve(slots_.empty() ? likely_slots_ : 2 * size_t{unerased_});
    std::copy_if(slots_.begin() + first_slot_, slots_.end(), std::back_inserter(slots),
                 [](const Slot& slot) { return !slot.is_erased(); });
    slots_ = std::move(slots);
    first_slot_ = 0;
  }

  Value& put_out_of_order(uint64_t key, const Value& value) {
    if (const iterator found = find(key); found != end()) return found->second = value;
    Tree& tree = tree_.edit();
    for (const Slot& slot : slots_) {
      if (!slot.is_erased()) tree.insert(tree.end(), slot.item);
    }
    drop_slots();
    return tree.emplace(key, value).first->second;
  }

  void drop_slots() {
    likely_slots_ = static_cast<uint32_t>(std::clamp<size_t>(slots_.size(), 1, kSparseFrom));
    slots_ = std::vector<Slot>();
    first_slot_ = unerased_ = 0;
  }

  Lazy<Tree> tree_;          // Its keys are below those of the slots.
  std::vector<Slot> slots_;  // Empty, or with some that are not erased.
  uint32_t first_slot_ = 0;  // The first of those.
  uint32_t unerased_ = 0;
  uint32_t likely_slots_ = 1;  // How many were in use the last time.
};

}  // namespace pssp::delivery
