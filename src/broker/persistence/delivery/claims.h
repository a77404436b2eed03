#pragma once

#include <absl/container/inlined_vector.h>

#include <deque>
#include <memory_resource>
#include <vector>

#include "broker/persistence/delivery/cursor_set.h"

namespace pssp::delivery {

// Works out which cursors are still owed messages that are about to leave a segment, and which of those
// messages are carried over. Each stage goes as far as its budget does, and returns whether it is done.
// Cursors may come, go and acknowledge in between.
class Claims {
 public:
  // What one cursor is owed of the segment.
  struct Owed {
    Amount all;
    uint64_t alive = 0;  // The others have lapsed.
    uint64_t expired = 0;
    store::Gap gap;  // If it loses them.

    void add_to(messages::StorageStats& stats) const;
  };

  // How much may be carried, in all and for one cursor.
  struct Allowance {
    uint64_t carried_bytes_now = 0;
    uint64_t max_carried_bytes = 0;
    uint64_t max_backlog_bytes = 0;
  };

  // On the whole of a segment, or on some of its messages, which are in order.
  Claims(store::Store& store, CursorSet& cursors, const store::Segment& segment);
  Claims(store::Store& store, CursorSet& cursors, std::vector<Posting> postings);

  // ---- The stages, in this order

  bool find(Budget& budget);
  // One of these two, or neither if nothing is to be carried.
  bool carry_small_backlogs(const Allowance& allowance, Budget& budget);
  bool carry_all(Budget& budget);
  // Dead letters are carried beside that, within limits of their own. It may be called again.
  void carry_dead_letters();
  // Calls lose(cursor, owed) for each cursor whose claim is not carried.
  bool for_each_loser(Budget& budget, const std::function<void(Cursor&, const Owed&)>& lose);

  bool has_losing_group() const;
  // Whether a small backlog found no room.
  bool is_short_of_room() const { return is_short_of_room_; }
  size_t messages() const { return postings_.size(); }
  // What is carried, in offset order.
  std::vector<Posting> survivors() const;

 private:
  enum class Size { small, unknown, large };  // Of a backlog, against Allowance::max_backlog_bytes.

  // The messages that match one filter.
  struct Share {
    std::pmr::string filter;
    std::pmr::vector<uint32_t> places;  // In postings_.
    Owed whole;                         // For a cursor that was in place before the first of them lapsed.
    uint64_t first_lapse_unix_ms = UINT64_MAX;
    // Cursors that are owed all of it from their floor on have the same backlog, and the same outcome.
    std::optional<Size> size_of_whole;
    std::optional<bool> is_whole_carried;
  };

  struct Claim {
    store::CursorId cursor;
    Share* share;
    Owed owed;
    bool is_whole;
    bool is_group;
    Size size = Size::large;
    bool is_carried = false;
  };

  // Without a feed, it counts for a cursor that has always been there.
  void count(Owed& owed, uint32_t place, const Feed* feed) const;
  void match(uint32_t place, Budget& budget);
  Share& share_of(const CursorSet::Sharers& sharers, Budget& budget);
  Claim claim_of(Cursor& cursor, Share& share, Budget& budget) const;
  Size judge(const Claim& claim, uint64_t max_backlog_bytes, Budget& budget);
  void carry(Claim& claim, uint64_t room_bytes, Budget& budget);

  store::Store& store_;
  CursorSet& cursors_;
  std::vector<Posting> postings_;             // Empty if nobody can have a claim on the segment.
  std::vector<std::optional<Lapse>> lapses_;  // Of those that have been matched.
  std::vector<bool> survives_;
  uint64_t surviving_bytes_ = 0;

  // A fleet has a share for each device, and freeing those one by one would hold up a commit.
  std::unique_ptr<std::pmr::monotonic_buffer_resource> arena_ =
      std::make_unique<std::pmr::monotonic_buffer_resource>();
  std::pmr::deque<Share> shares_{arena_.get()};
  absl::flat_hash_map<absl::string_view, Share*> shares_by_filter_;
  absl::flat_hash_map<TopicId, absl::InlinedVector<Share*, 2>> shares_by_topic_;
  std::vector<std::pair<store::CursorId, Share*>> unclaimed_;
  std::vector<Claim> claims_;

  // How far each stage has come.
  uint32_t matched_ = 0;
  size_t judged_ = 0;
  size_t chosen_ = 0;
  size_t told_ = 0;
  Budget measuring_;
  bool is_short_of_room_ = false;
};

}  // namespace pssp::delivery
