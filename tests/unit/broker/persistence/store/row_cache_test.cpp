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

}  // namespace pssp::store
