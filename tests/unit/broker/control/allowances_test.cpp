#include "broker/control/allowances.h"

#include <doctest/doctest.h>

#include <algorithm>

#include "common/base/text.h"

namespace pssp::control {
namespace {

using namespace std::chrono_literals;

constexpr Instant kStart = Instant() + 1h;

TEST_CASE("the first rule that matches both the kind and the client ID applies") {
  Allowances allowances(
      {{.client_id_patterns = {"vip", "*-trusted"}},
       {.kinds = {auth::Kind::device}, .client_id_patterns = {"ox-*"}, .messages_per_second = 2},
       {.kinds = {auth::Kind::device, auth::Kind::worker}, .messages_per_second = 0.5}});
  const auto wait_after_ten_messages = [&](const char* client_id, auth::Kind kind) {
    const auto allowance = allowances.acquire(client_id, kind);
    for (int count = 0; count < 10; ++count) allowance->spend(100, kStart);
    return std::max(allowance->blocked_until(), kStart) - kStart;
  };
  CHECK(wait_after_ten_messages("ox-trusted", auth::Kind::device) == 0s);
  CHECK(wait_after_ten_messages("ox-1", auth::Kind::device) == 4s);
  CHECK(wait_after_ten_messages("ox-2", auth::Kind::worker) == 19s);
  CHECK(wait_after_ten_messages("ox-3", auth::Kind::service) == 0s);
}

TEST_CASE("reconnecting earns no fresh burst, and a rested principal is forgotten") {
  Allowances allowances({config::RateRule{.bytes_per_second = 1}});
  const auto allowance = allowances.acquire("a", auth::Kind::device);
  allowance->spend(100, kStart);
  allowances.release("a", kStart);
  allowances.poll(kStart + 50s);
  CHECK(allowances.acquire("a", auth::Kind::device) == allowance);
  CHECK(allowance->blocked_until() == kStart + 99s);

  allowances.poll(kStart + 200s);
  CHECK(allowances.size() == 1);
  allowances.release("a", kStart + 200s);
  allowances.poll(kStart + 200s + Allowances::kIdleCheckInterval);
  CHECK(allowances.size() == 0);
}

TEST_CASE("new rules reach a whole fleet, and it is forgotten, a bounded part in each turn") {
  for (const size_t fleet : {3000, 30'000}) {
    Allowances allowances({});
    std::vector<std::shared_ptr<messages::Allowance>> all;
    all.reserve(fleet);
    for (size_t index = 0; index < fleet; ++index)
      all.push_back(allowances.acquire(concat(index), auth::Kind::device));
    const auto count_limited = [&]() -> size_t {
      return std::count_if(all.begin(), all.end(),
                           [](const auto& allowance) { return allowance->is_limited(); });
    };

    constexpr size_t kPrincipalsPerTurn =
        Allowances::kStepsPerTurn / 2;  // Each is visited, and tries one rule.
    allowances.set_rules({{.messages_per_second = 1}});
    for (size_t turns = 1; allowances.has_work(kStart); ++turns) {
      allowances.poll(kStart);
      REQUIRE(count_limited() == std::min(fleet, turns * kPrincipalsPerTurn));
    }
    CHECK(count_limited() == fleet);

    for (size_t index = 0; index < fleet; ++index) allowances.release(concat(index), kStart);
    for (size_t turns = 1; allowances.has_work(kStart + 1min); ++turns) {
      allowances.poll(kStart + 1min);
      REQUIRE(allowances.size() == fleet - std::min(fleet, turns * Allowances::kStepsPerTurn));
    }
    CHECK(allowances.size() == 0);
  }
}

}  // namespace
}  // namespace pssp::control
