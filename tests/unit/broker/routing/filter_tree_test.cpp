#include <doctest/doctest.h>

#include <random>
#include <set>

#include "broker/routing/cached_filter_tree.h"

namespace pssp::routing {
namespace {

using Filters = std::multiset<std::string>;

Filters matches_of(FilterTree<std::string>& tree, std::string_view topic) {
  Filters found;
  tree.match(topic, [&](const std::string& filter) { found.insert(filter); });
  return found;
}

std::string random_path(std::mt19937& random, const std::vector<std::string>& levels) {
  std::string path = levels[random() % levels.size()];
  for (size_t more = random() % 4; more > 0; --more) path += "/" + levels[random() % levels.size()];
  return path;
}

TEST_CASE("wildcards, empty levels and the broker's topics") {
  FilterTree<std::string> tree;
  for (const char* filter : {"#", "+", "a", "a/#", "a/+", "/a", "+/a", "$dead/#"}) tree[filter] = filter;
  CHECK(matches_of(tree, "a") == Filters{"#", "+", "a", "a/#"});
  CHECK(matches_of(tree, "a/") == Filters{"#", "a/#", "a/+"});
  CHECK(matches_of(tree, "/a") == Filters{"#", "/a", "+/a"});
  CHECK(matches_of(tree, "$dead/a") == Filters{"$dead/#"});
  CHECK(matches_of(tree, "$other").empty());
}

TEST_CASE("a value stays in place, and erasing the last leaves nothing") {
  FilterTree<int> tree;
  const int* first = &tree["a/b"];
  for (int i = 0; i < 1000; ++i) tree["a/b/" + std::to_string(i)] = i;
  CHECK(tree.find("a/b") == first);
  CHECK(tree.find("a") == nullptr);
  tree.erase("a/b");
  tree.erase("never/added");
  CHECK(*tree.find("a/b/7") == 7);
  for (int i = 0; i < 1000; ++i) tree.erase("a/b/" + std::to_string(i));
  CHECK(tree.empty());
}

TEST_CASE("the cached tree agrees with matching each filter in turn, while filters come and go") {
  std::mt19937 random(1);
  CachedFilterTree<std::string> tree;
  std::set<std::string> filters;
  for (int step = 0; step < 1500; ++step) {
    const std::string filter = random_path(random, {"a", "", "$s", "+", "#"});
    if (!wire::is_valid_filter(filter)) continue;
    if (filters.insert(filter).second) {
      tree[filter] = filter;
    } else {
      filters.erase(filter);
      tree.erase(filter);
    }
    for (int probe = 0; probe < 4; ++probe) {
      const std::string topic = random_path(random, {"a", "b", "", "$s"});
      if (topic.empty()) continue;
      Filters expected;
      for (const std::string& candidate : filters) {
        if (wire::matches(candidate, topic)) expected.insert(candidate);
      }
      Filters found;
      for (const std::string* match : tree.match(topic)) found.insert(*match);
      REQUIRE_MESSAGE(found == expected, topic);
    }
  }
}

}  // namespace
}  // namespace pssp::routing
