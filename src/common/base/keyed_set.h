#pragma once

#include <absl/container/flat_hash_set.h>

#include <string_view>

#include "common/base/hashing.h"

namespace pssp {

template <typename Pointer, auto kKeyOf>
struct KeyOfPointee {
  static std::string_view key(std::string_view text) { return text; }
  static std::string_view key(const Pointer& item) { return kKeyOf(*item); }

  struct Hash {
    using is_transparent = void;
    size_t operator()(const auto& item) const { return absl::HashOf(for_hashing(key(item))); }
  };
  struct Equal {
    using is_transparent = void;
    bool operator()(const auto& left, const auto& right) const { return key(left) == key(right); }
  };
};

// A table of pointers to objects that hold their own key, so that it needs no copy of that. An object is
// found by the std::string_view kKeyOf(object), whose text must not change while the object is in the table.
template <typename Pointer, auto kKeyOf>
using KeyedSet = absl::flat_hash_set<Pointer, typename KeyOfPointee<Pointer, kKeyOf>::Hash,
                                     typename KeyOfPointee<Pointer, kKeyOf>::Equal>;

}  // namespace pssp
