#pragma once

#include "push_gateway/postgres.h"
#include "push_gateway/settings.h"
#include "push_gateway/wake.h"

namespace pssp::push_gateway {

inline constexpr std::string_view kUnknownKeyCause = "unknown_key";

// Checks authority, replay and quota for a whole claim in one transaction. Each wake gets a destination or a
// resolution. The commit decides races: a revocation before it stops the wake, and one after it does not.
void admit(const Settings& settings, Database& database, const std::string& broker_id, Claim& claim,
           uint64_t now);

// Remembers the wakes that APNs has dealt with for good, so that they are not sent again if the broker never
// hears of it.
void record_final_outcomes(Database& database, const std::string& broker_id, const std::vector<Wake*>& sent);

// Makes every replica drop the wakes for the tokens that APNs has refused, for a day.
void record_refused_tokens(Database& database, const std::vector<Wake*>& sent, uint64_t now);

}  // namespace pssp::push_gateway
