#include "broker/persistence/delivery/backlog.h"

#include <doctest/doctest.h>

#include "unit/broker/persistence/delivery/test_store.h"

// What the random histories reach too rarely, or cannot see from outside.
namespace pssp::delivery {
namespace {

struct BacklogFixture : test::TestStore {
  void commit(const std::string& topic, size_t count) { append(std::vector(count, topic), "content"); }

  // 0 if nothing may be sent.
  Offset send() {
    Budget budget(INT64_MAX);
    const Backlog::Entry* entry = backlog.peek(budget);
    if (entry == nullptr) return 0;
    const Offset offset = entry->posting.offset;
    backlog.send_next();
    return offset;
  }

  Feed feed{store, 1, "#", {}, 0};
  Backlog backlog{feed, {}};
};

}  // namespace

TEST_CASE_FIXTURE(BacklogFixture, "losing old messages rewinds no lane") {
  backlog.set_policy(true, 0);
  commit("old", 1);
  commit("other", 2);
  REQUIRE(send() == 1);
  REQUIRE(send() == 2);
  backlog.settle(2);
  REQUIRE(send() == 3);
  backlog.forget({0, 2}, 0, delivery::Amount{1, 7});
  backlog.settle(3);
  CHECK(send() == 0);
}

TEST_CASE_FIXTURE(BacklogFixture, "a window that is simply out is saved as one offset") {
  commit("topic", 1000);
  while (send() != 0) {
  }
  backlog.settle(2);
  const store::Progress progress = backlog.progress();
  CHECK(progress.next == 3);
  REQUIRE(progress.unsettled.size() == 1);

  Backlog reloaded(feed, progress);
  Budget budget(INT64_MAX);
  for (const Offset expected : {1, 3, 4}) {
    CHECK(reloaded.peek(budget)->posting.offset == expected);
    CHECK(reloaded.peek(budget)->was_sent);
    reloaded.send_next();
  }
}

TEST_CASE_FIXTURE(BacklogFixture, "the frontier stands still at the limit of unsettled messages") {
  commit("topic", Backlog::kMaxUnsettled + 1);
  size_t sent = 0;
  while (send() != 0) ++sent;
  CHECK(sent == Backlog::kMaxUnsettled);
  backlog.settle(7);
  CHECK(send() == Backlog::kMaxUnsettled + 1);
}

}  // namespace pssp::delivery
