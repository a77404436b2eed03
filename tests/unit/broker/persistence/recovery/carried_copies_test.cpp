#include "broker/persistence/store/carried_copies.h"

#include <doctest/doctest.h>

#include <array>
#include <random>
#include <set>

#include "common/wire/topic.h"

namespace pssp::store {
namespace {

constexpr std::array kCopyTopics = {"a", "a/1", "a/2", "ab/1", "b/1"};
constexpr std::array kCopyFilters = {"#", "a/#", "a/+", "+/1", "a/1", "c"};

bool is_unread(const SavedCursor& cursor, const Posting& posting) {
  const Progress& progress = cursor.progress;
  const auto holds_it = [&](const OffsetRange& range) { return range.holds(posting.offset); };
  const auto queues_it = [&](const Progress::Lane& lane) {
    return lane.topic == posting.topic && lane.next <= posting.offset;
  };
  return wire::matches(cursor.key.filter, kCopyTopics.at(posting.topic)) &&
         (posting.offset >= progress.next || std::ranges::any_of(progress.lanes, queues_it)) &&
         std::ranges::none_of(progress.forfeited, holds_it);
}

}  // namespace

TEST_CASE("once the copies are shared, each cursor is owed exactly its own") {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    std::mt19937_64 random(seed);
    std::vector<SavedCursor> cursors;
    for (CursorId id = 0; id < 8; ++id) {
      Progress progress{.next = 1 + random() % 50};
      if (progress.next > 1 && random() % 2 == 0)
        progress.lanes.push_back(
            {static_cast<TopicId>(random() % kCopyTopics.size()), 1 + random() % (progress.next - 1)});
      cursors.push_back({id, {1, kCopyFilters.at(random() % kCopyFilters.size()), ""}, 0, progress});
    }

    CarriedCopies copies;
    std::set<std::pair<CursorId, Offset>> owed_before;
    for (Offset offset = 1; offset < 40; ++offset) {
      const Posting posting{offset, static_cast<TopicId>(random() % kCopyTopics.size())};
      for (const SavedCursor& cursor : cursors) {
        if (!wire::matches(cursor.key.filter, kCopyTopics.at(posting.topic)) || random() % 3 != 0) continue;
        copies.add(cursor.id, {posting});
        if (is_unread(cursor, posting)) owed_before.emplace(cursor.id, offset);
      }
    }
    copies.finish([](TopicId topic) { return kCopyTopics.at(topic); });

    std::set<std::pair<CursorId, Offset>> owed_after;
    for (SavedCursor& cursor : cursors) {
      const Offset next_before = cursor.progress.next;
      copies.confine(cursor);
      CHECK(cursor.progress.next <= std::max<Offset>(next_before, 40));
      for (const auto& [offset, message] : copies.messages()) {
        if (is_unread(cursor, message.posting)) owed_after.emplace(cursor.id, offset);
      }
    }
    CHECK(owed_after == owed_before);
  }
}

}  // namespace pssp::store
