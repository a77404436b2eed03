#pragma once

#include <deque>
#include <functional>

#include "broker/persistence/retained/sender.h"
#include "broker/persistence/retained/values.h"

namespace pssp::retained {

// Publishes the QoS 0 messages that pass through the persistence thread: those that set a retained value,
// those that must stay in order with such, and wills. Since this one thread both sets a value and starts the
// walks, no SUBSCRIBE can fall between setting a value and sending it on.
class Relay {
 public:
  Relay(Values& values, Sender& sender, delivery::CursorSet& cursors, delivery::Outbox& outbox)
      : values_(values), sender_(sender), cursors_(cursors), outbox_(outbox) {}

  // `done` is called from advance(), when the message has gone to its subscriptions. Nothing else bounds how
  // many wait, so the caller holds its source back until then. False, with nothing done, if the message is to
  // be retained and does not fit.
  [[nodiscard]] bool publish(ValuePtr message, Now now, std::function<void()> done);
  // `action` runs once the values that have been published so far are in SQLite.
  void when_saved(std::function<void()> action) { values_.when_saved(std::move(action)); }

  void advance(Now now, store::Budget& budget);
  // Ask after the outbox has been flushed, which is when a core is found to be backed up.
  bool has_work() const { return !waiting_.empty() && !is_any_core_backed_up(); }

 private:
  struct Waiting {
    ValuePtr message;
    std::optional<Values::Serial> serial;  // Of the change that it made, if any.
    std::function<void()> done;
  };

  bool is_any_core_backed_up() const;
  void send_to(delivery::Cursor& cursor, const Waiting& waiting, Now now);
  delivery::Subscription* choose_member(const delivery::Cursor& group, std::string_view topic) const;

  Values& values_;
  Sender& sender_;
  delivery::CursorSet& cursors_;
  delivery::Outbox& outbox_;
  std::deque<Waiting> waiting_;
  uint64_t relayed_ = 0;
  log::RateLimited warnings_;
};

}  // namespace pssp::retained
