#pragma once

#include <algorithm>
#include <optional>

#include "broker/persistence/delivery/cursor_set.h"

namespace pssp::persistence {

// Messages that have expired, are past their age or have been erased are in no backlog.
struct Survey {
  uint64_t messages = 0;
  bool is_exact = false;  // Otherwise `messages` is a lower bound, and the next survey counts on from there.
  std::optional<uint64_t> oldest_unix_ms;
  // Losses that no subscriber has confirmed hearing of, with those that the cursor has not come to yet.
  uint64_t gap_messages = 0;
};

// A cursor's backlog, as far as the budget shows it. Finding the oldest message may take as much again.
inline Survey survey(delivery::Cursor& cursor, store::Budget& budget) {
  delivery::Backlog& backlog = cursor.backlog();
  store::Budget searching(std::max(budget.operations_left(), 8 * store::cost::kSearch));
  Survey found{.is_exact = backlog.measure(budget)};
  found.messages = backlog.measured().messages;
  found.gap_messages = cursor.gap().messages + cursor.gap().erased + backlog.measured_losses();
  if (const auto oldest = found.messages > 0 ? backlog.oldest(searching) : std::nullopt) {
    found.oldest_unix_ms = cursor.feed().stored_unix_ms(*oldest);
  }
  return found;
}

// `found` is the group's survey.
inline messages::GroupStats group_stats(delivery::CursorSet& cursors, delivery::Cursor& group,
                                        const Survey& found) {
  return {.share_group = group.key().name,
          .filter = group.key().filter,
          .members = group.members().size(),
          .inflight = group.inflight(),
          .backlog = found.messages,
          .oldest_unacked_unix_ms = found.oldest_unix_ms.value_or(0),
          .dead_letters = cursors.letters().count(group.id()),
          .lost = group.lost() + group.backlog().measured_losses(),
          .dispatch = group.policy().dispatch == config::Dispatch::by_topic ? "by_topic" : "round_robin"};
}

// The sums over a principal's stored broadcast cursors.
struct PrincipalSurvey : Survey {
  uint64_t cursors = 0;
  uint64_t inflight = 0;
};

// It takes a few milliseconds at most, and the next call counts on from where it stopped.
inline PrincipalSurvey survey_principal(delivery::CursorSet& cursors, int64_t principal) {
  constexpr int64_t kOperations = 65'536;
  store::Budget budget(kOperations);
  PrincipalSurvey sum{{.is_exact = true}};
  for (delivery::Cursor* cursor : cursors.of_principal(principal)) {
    const Survey found = survey(*cursor, budget);
    ++sum.cursors;
    sum.inflight += cursor->inflight();
    sum.messages += found.messages;
    sum.gap_messages += found.gap_messages;
    sum.is_exact &= found.is_exact;
    if (found.oldest_unix_ms)
      sum.oldest_unix_ms = std::min(*found.oldest_unix_ms, sum.oldest_unix_ms.value_or(UINT64_MAX));
  }
  return sum;
}

}  // namespace pssp::persistence
