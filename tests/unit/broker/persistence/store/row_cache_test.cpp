#include <doctest/doctest.h>

#include "unit/broker/persistence/delivery/test_store.h"

namespace pssp::store {

TEST_CASE_FIXTURE(test::TestStore, "a row that is let go of just after its chunk was read is not damaged") {
  append({"first"}, "x");
  append({"second"}, "x");
  REQUIRE(store.log.place_of(1)->chunk.offsets.holds(2));
  RowPtr in_delivery = store.rows.read_now(1);
  store.rows.evict_all();
  store.rows.trim();

  REQUIRE(store.rows.find(2).row == nullptr);
  store.rows.start_reads();
  store.wait_until_idle();
  in_delivery.reset();
  store.rows.release_unused();
  CHECK(!store.rows.find(1).is_damaged);
}

TEST_CASE_FIXTURE(test::TestStore,
                  "a reader that is far behind does not push the newest rows out of the cache") {
  constexpr Offset kMessages = 100;
  for (Offset i = 0; i < kMessages; ++i) append({"a"}, std::string(64 * kKiB, 'x'));
  store.rows.trim();
  for (Offset offset = 1; offset <= kMessages / 2; ++offset) {
    REQUIRE(store.rows.find(offset).row == nullptr);
    store.rows.start_reads();
    store.wait_until_idle();
    REQUIRE(store.rows.find(offset).row != nullptr);
    store.rows.trim();
  }
  CHECK(store.rows.find(kMessages).row != nullptr);

  // What it has read makes way once it has stopped.
  store.rows.release_unused();
  for (Offset i = 0; i < kMessages; ++i) append({"a"}, std::string(64 * kKiB, 'x'));
  store.rows.trim();
  CHECK(store.rows.find(kMessages / 2).row == nullptr);
}

TEST_CASE_FIXTURE(test::TestStore, "however much is asked for, a commit shares the disk with only a little") {
  constexpr Offset kMessages = 40;
  for (Offset i = 0; i < kMessages; ++i) append({"a"}, std::string(200 * kKiB, 'x'));
  store.rows.evict_all();
  store.rows.trim();
  for (Offset offset = 1; offset <= kMessages; ++offset) REQUIRE(store.rows.find(offset).row == nullptr);

  store.rows.start_reads();
  store.wait_until_idle();
  CHECK(store.rows.bytes_read() >= 512 * kKiB);
  CHECK(store.rows.bytes_read() < kMiB);
}

}  // namespace pssp::store
