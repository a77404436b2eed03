#include <doctest/doctest.h>

#include "unit/broker/persistence/delivery/test_store.h"

namespace pssp::store {

TEST_CASE_FIXTURE(test::TestStore, "a name and its ID stay together until their retirement is durable") {
  TopicTable& topics = store.log.topics();
  const std::vector<std::string> names{"retired"};
  const std::vector<TopicId> ids{topics.add(names[0], 0)};
  REQUIRE(store.committer.commit([&](Transaction& transaction) { topics.write(transaction, ids[0]); }));
  REQUIRE(store.committer.commit([&](Transaction& transaction) { topics.retire(transaction, ids); }));

  REQUIRE(topics.add(names[0], 0) == ids[0]);
  topics.take_back(ids[0]);
  CHECK(topics.add("other", 0) != ids[0]);
  topics.end_retirement(names);
  CHECK(topics.add("later", 0) == ids[0]);
}

TEST_CASE_FIXTURE(test::TestStore, "a match is forgotten when the filter changes, or the ID's name") {
  TopicTable& topics = store.log.topics();
  const TopicId id = topics.add("a/1", 0);
  topics.begin_matching("a/+");
  CHECK(topics.matches(id));
  topics.take_back(id);
  REQUIRE(topics.add("b/1", 0) == id);
  CHECK(!topics.matches(id));
  topics.begin_matching("b/+");
  CHECK(topics.matches(id));
}

}  // namespace pssp::store
