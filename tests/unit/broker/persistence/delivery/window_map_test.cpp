#include "broker/persistence/delivery/window_map.h"

#include <doctest/doctest.h>

#include <array>
#include <map>
#include <random>

namespace pssp::delivery {
namespace {

void check_same_items(const WindowMap<int>& map, const std::map<uint64_t, int>& model) {
  REQUIRE(map.size() == model.size());
  REQUIRE(map.empty() == model.empty());
  REQUIRE(std::equal(map.begin(), map.end(), model.begin(), model.end()));
  REQUIRE(std::equal(model.rbegin(), model.rend(), std::reverse_iterator(map.end())));
}

TEST_CASE("a window map answers like an ordered map, whatever the order of its keys") {
  for (uint64_t seed = 1; seed <= 24; ++seed) {
    CAPTURE(seed);
    std::mt19937_64 random(seed);
    const uint64_t out_of_order_in_1000 = std::array{0, 1, 50}[seed % 3];
    const size_t window = seed % 2 == 0 ? 8 : 700;
    WindowMap<int> map;
    std::map<uint64_t, int> model;
    uint64_t last_key = 0;
    bool is_filling = true;
    for (int step = 0; step < 5000; ++step) {
      const uint64_t lowest = model.empty() ? last_key : model.begin()->first;
      const uint64_t any_key = lowest + (random() % (last_key - lowest + 3)) - std::min<uint64_t>(lowest, 1);
      const auto expected = model.lower_bound(any_key);
      const auto found = map.lower_bound(any_key);
      REQUIRE((found == map.end()) == (expected == model.end()));
      REQUIRE((map.find(any_key) != map.end()) == model.contains(any_key));
      if (expected != model.end()) REQUIRE(*found == *expected);

      if (model.empty() || model.size() >= window) is_filling = model.empty();
      if (random() % 1000 < out_of_order_in_1000) {
        last_key = std::max(last_key, any_key);
        REQUIRE(map.put(any_key, step) == (model[any_key] = step));
      } else if (model.empty() || random() % 10 < (is_filling ? 9 : 1)) {
        last_key += 1 + (random() % 2);
        REQUIRE(map.put(last_key, step) == (model[last_key] = step));
      } else {
        const uint64_t key = expected != model.end() && random() % 2 == 0 ? expected->first : lowest;
        map.erase(map.find(key));
        model.erase(key);
      }
      if (step % 64 == 0) check_same_items(map, model);
    }
    map.clear();
    check_same_items(map, {});
  }
}

}  // namespace
}  // namespace pssp::delivery
