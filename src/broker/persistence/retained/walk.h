#pragma once

#include <absl/container/btree_map.h>

#include <list>
#include <string>

#include "broker/persistence/retained/sender.h"
#include "broker/persistence/retained/values.h"
#include "broker/routing/filter_tree.h"

namespace pssp::retained {

class Walk;

// When a subscription's last walk began. That is all that is kept of a walk once it has ended.
class WalkStart : public delivery::Prelude {
 public:
  explicit WalkStart(Values::Serial last_serial) : began_after_(last_serial) {}

  // Null if the subscription has never had a walk.
  static WalkStart* of(const delivery::Subscription& subscription) {
    return static_cast<WalkStart*>(subscription.prelude.get());
  }

  // Whether it began after this change, so that sending the change could take the subscription backwards.
  bool began_after(Values::Serial serial) const { return serial <= began_after_; }
  Values::Serial last_serial() const { return began_after_; }
  // Null once it has ended.
  virtual Walk* walk() { return nullptr; }

 private:
  const Values::Serial began_after_;
};

// One subscription's pass over the retained values, in the order of their topics. It sends them as they were
// when it began, while the subscription's cursor is held. Whatever changed since then follows from the cursor
// or, at QoS 0, from a queue here. So no update is missed, and none goes backwards.
class Walk final : public WalkStart {
 public:
  // What all walks share. It outlives them.
  struct Shared {
    store::Log& log;
    const Values& values;
    Sender& sender;
    routing::FilterTree<delivery::Line<Walk>> by_filter{};  // The walks that have not ended.
    delivery::Line<Walk> unended{};                         // The same.
    // Outdated values and queued messages, counted once for each walk that has them.
    uint64_t pinned_bytes = 0;
  };

  enum class Outcome { ended, out_of_budget, out_of_room };

  Walk(Shared& shared, delivery::Subscription& subscription);
  ~Walk() override;

  Walk* walk() override { return this; }
  delivery::Subscription& subscription() const { return subscription_; }

  Outcome advance(Now now, store::Budget& budget);

  // The topic of `entry` matches the filter.
  void on_outdated(const Values::Entry& entry);
  void on_erased(const store::Erasure& erasure);
  // For a message at QoS 0, which has to wait for the end. False if there is no room for it.
  [[nodiscard]] bool queue(const ValuePtr& message);

  delivery::Place<Walk> place{*this};  // In one of the lines of Walks.

 private:
  bool is_wanted(const Value& value, Now now) const;
  bool will_cursor_send(const Value& value) const;
  // False if there is no room for it.
  bool offer(const ValuePtr& value, Now now, store::Budget& budget);
  bool may_pin(const Value& value) const;
  void pin(const Value& value);
  void unpin(const Value& value);

  Shared& shared_;
  delivery::Subscription& subscription_;
  const std::string filter_;
  const store::Offset cursor_floor_;
  std::string next_topic_;
  bool has_sent_end_ = false;
  std::vector<ValuePtr> outdated_;  // Values that were replaced before the walk had reached them.
  std::list<ValuePtr> queued_;
  // The newest of each topic among them.
  absl::btree_map<std::string, std::list<ValuePtr>::iterator, std::less<>> newest_queued_;
  uint64_t pinned_bytes_ = 0;
  delivery::Place<Walk> filter_place_{*this};
  delivery::Place<Walk> unended_place_{*this};
};

}  // namespace pssp::retained
