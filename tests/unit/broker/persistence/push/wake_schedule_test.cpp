#include "broker/persistence/push/wake_schedule.h"

#include <doctest/doctest.h>

#include <deque>
#include <map>
#include <random>

#include "unit/support/files.h"

namespace pssp::push {
namespace {

using namespace std::chrono_literals;

// One lease on "inbox/+", a log in memory, and a clock that is moved by hand.
class WakeScheduleRig : public Inboxes {
 public:
  WakeScheduleRig() { restart({}); }

  store::Offset end() const override { return end_; }

  Position seek(const Lease& /*lease*/, store::Offset from, const Now& /*now*/) override {
    const auto found = unacknowledged.lower_bound(from);
    const store::Offset reach = std::min(end_, from + seek_reach);
    if (found == unacknowledged.end() || found->first >= reach) return {reach, std::nullopt};
    return {found->first, found->second};
  }

  void restart(const Wake& saved) {
    schedule.emplace(settings, *this);
    lease = {.terms = {.expires_unix_ms = kExpiryMs, .filters = {"inbox/+"}}, .wake = saved};
    schedule->add(lease, now);
    pass(0ms);
  }

  store::Offset publish() {
    unacknowledged[end_++] = now.unix_ms();
    schedule->on_stored(0, "inbox/a", now);
    return end_ - 1;
  }

  void publish_elsewhere(size_t count) { end_ += count; }

  void pass(std::chrono::milliseconds time) {
    now.steady += time;
    now.unix_us += time.count() * 1000;
    store::Budget budget(8192);
    schedule->advance(now, budget);
  }

  // The wake's ID, or "".
  std::string claim() {
    claim_id = std::to_string(++claims_);
    return schedule->claim(claim_id, 16, now).empty() ? "" : lease.wake.id;
  }

  std::string publish_and_claim() {
    publish();
    pass(settings.grace);
    return claim();
  }

  bool revalidate(const std::string& wake) { return schedule->revalidate(claim_id, wake, now); }
  bool finish(const std::string& wake, Outcome outcome, std::chrono::milliseconds retry_after = 0ms) {
    return schedule->finish(claim_id, wake, outcome, retry_after, now);
  }

  static constexpr uint64_t kExpiryMs = uint64_t{1} << 36;
  config::Push settings;
  Now now{Instant(1h), 3'600'000'000};
  std::map<store::Offset, uint64_t> unacknowledged;
  uint64_t seek_reach = 1000;
  Lease lease;
  std::optional<WakeSchedule> schedule;
  std::string claim_id;

 private:
  store::Offset end_ = 1;
  int claims_ = 0;
};

}  // namespace

TEST_CASE_FIXTURE(WakeScheduleRig, "a burst makes one wake, when the grace is over") {
  for (int i = 0; i < 100; ++i) publish();
  pass(settings.grace - 1ms);
  CHECK(claim().empty());
  pass(1ms);
  const std::string wake = claim();
  CHECK(revalidate(wake));
  CHECK(finish(wake, Outcome::sent));
  pass(1h);
  CHECK(claim().empty());
  CHECK(schedule->next_due() == kNever);
}

TEST_CASE_FIXTURE(WakeScheduleRig, "an app that acknowledges within the grace is never woken, however busy") {
  store::Offset previous = publish();
  for (int i = 0; i < 50; ++i) {
    pass(settings.grace * 2 / 3);
    REQUIRE(claim().empty());
    unacknowledged.erase(std::exchange(previous, publish()));
  }
  CHECK(schedule->unsaved().empty());
}

TEST_CASE_FIXTURE(WakeScheduleRig, "a message that arrives during a send makes another wake") {
  const std::string first = publish_and_claim();
  publish();
  pass(settings.grace);
  CHECK(claim().empty());
  pass(settings.claim);
  CHECK(claim() == first);
  CHECK(finish(first, Outcome::sent));
  const std::string second = claim();
  CHECK_FALSE(second.empty());
  CHECK(second != first);
}

TEST_CASE_FIXTURE(WakeScheduleRig, "a lapsed claim is taken again, and its late finish does nothing") {
  const std::string wake = publish_and_claim();
  const std::string lapsed = claim_id;
  pass(settings.claim);
  CHECK_FALSE(finish(wake, Outcome::disabled));
  CHECK(claim() == wake);
  CHECK(lease.wake.attempts == 2);
  CHECK_FALSE(schedule->revalidate(lapsed, wake, now));
  CHECK_FALSE(schedule->finish(lapsed, wake, Outcome::disabled, 0ms, now));
  CHECK(revalidate(wake));
}

TEST_CASE_FIXTURE(WakeScheduleRig, "retries back off, and the eighth failure is the last") {
  const std::string wake = publish_and_claim();
  for (const auto delay : {2s, 4s, 8s, 16s, 32s, 64s, 128s}) {
    REQUIRE(finish(wake, Outcome::retry));
    pass(delay - 1ms);
    CHECK(claim().empty());
    pass(1ms);
    REQUIRE(claim() == wake);
  }
  CHECK(finish(wake, Outcome::retry));
  pass(1h);
  CHECK(claim().empty());
  CHECK_FALSE(publish_and_claim().empty());
}

TEST_CASE_FIXTURE(WakeScheduleRig, "lapses use up attempts, and postponements do not") {
  const std::string wake = publish_and_claim();
  for (int i = 0; i < 20; ++i) {
    REQUIRE(finish(wake, Outcome::postponed, 10s));
    pass(9s);
    CHECK(claim().empty());
    pass(1s);
    REQUIRE(claim() == wake);
  }
  int claims = 1;
  for (pass(settings.claim); claims < 20 && !claim().empty(); pass(settings.claim)) ++claims;
  CHECK(claims == 8);
}

TEST_CASE_FIXTURE(WakeScheduleRig, "revalidation fails once the message is read or the lease has expired") {
  const std::string wake = publish_and_claim();
  SUBCASE("read") {
    unacknowledged.clear();
    publish();  // Too new to stand in for it.
  }
  SUBCASE("expired") {
    now.unix_us = kExpiryMs * 1000;
  }
  CHECK_FALSE(revalidate(wake));
  CHECK_FALSE(finish(wake, Outcome::sent));
  CHECK(claim().empty());
}

TEST_CASE_FIXTURE(WakeScheduleRig, "a long search is spread over turns") {
  seek_reach = 10;
  publish_elsewhere(100);
  publish();
  restart({});
  CHECK(claim().empty());
  for (int turn = 0; turn < 10; ++turn) pass(settings.grace);
  CHECK_FALSE(claim().empty());
}

TEST_CASE_FIXTURE(WakeScheduleRig,
                  "a message for many leases touches none when stored, and a few in each turn") {
  for (const size_t count : {1000, 10'000}) {
    unacknowledged.clear();
    restart({.from = end()});
    std::deque<Lease> others(count);
    for (Lease& other : others) {
      other = {.terms = lease.terms, .wake = {.from = end()}};
      schedule->add(other, now);
    }
    while (schedule->next_due() != kNever) pass(0ms);
    const auto pending = [&] {
      return std::count_if(others.begin(), others.end(),
                           [](const Lease& other) { return other.phase != Lease::Phase::idle; });
    };

    publish();
    CHECK(pending() == 0);
    pass(settings.grace);
    const size_t each_turn = pending();
    REQUIRE(each_turn > 0);
    CHECK(each_turn < 1000);
    for (size_t turn = 0; turn < count / each_turn; ++turn) pass(0ms);
    CHECK(pending() == std::ssize(others));
    for (Lease& other : others) schedule->remove(other);
  }
}

TEST_CASE_FIXTURE(WakeScheduleRig, "setting the clock back delays no wake") {
  publish();
  now.unix_us -= 600'000'000;
  pass(settings.grace);
  CHECK_FALSE(claim().empty());
}

TEST_CASE("a topic that nobody watched is matched once a lease does") {
  Matcher matcher;
  matcher.match(7, "a/b", {});
  CHECK(matcher.is_unwatched(7));
  Lease lease{.terms = {.filters = {"a/#"}}};
  matcher.add(lease);
  matcher.arm(lease);
  CHECK_FALSE(matcher.is_unwatched(7));
  matcher.match(7, "a/b", {});
  matcher.match(7, "a/b", {});
  CHECK(matcher.take_due({}) == &lease);
  CHECK(matcher.take_due({}) == nullptr);
  CHECK_FALSE(matcher.is_unwatched(7));
}

TEST_CASE("through crashes of both sides, every unread message is followed by a notification") {
  for (unsigned seed = 0; seed < 200; ++seed) {
    INFO("seed ", seed);
    std::mt19937 random(seed);
    WakeScheduleRig rig;
    rig.settings.max_attempts = 1000;
    rig.restart({});
    Wake on_disk;
    std::set<std::string> sent_ids;  // The gateway reports an ID that it has sent as sent, and sends nothing.
    store::Offset notified_until = 0;
    const auto work = [&](bool gateway_survives) {
      const std::string wake = rig.claim();
      if (wake.empty() || !rig.revalidate(wake)) return;
      if (sent_ids.insert(wake).second) notified_until = rig.end();
      if (gateway_survives) rig.finish(wake, Outcome::sent);
    };
    for (int step = 0; step < 100; ++step) {
      const unsigned choice = random() % 10;
      if (choice < 2) rig.publish();
      if (choice == 2) rig.unacknowledged.erase(1 + random() % rig.end());
      if (choice == 3) on_disk = rig.lease.wake;
      if (choice == 4) rig.restart(on_disk);
      if (choice == 5 || choice == 6) rig.pass(std::chrono::milliseconds(random() % 40'000));
      if (choice >= 7) work(choice == 7);
    }
    for (int round = 0; round < 3; ++round) {
      rig.pass(1min);
      work(true);
    }
    CHECK(rig.unacknowledged.lower_bound(notified_until) == rig.unacknowledged.end());
  }
}

}  // namespace pssp::push
