#pragma once

#include <absl/container/btree_map.h>
#include <absl/container/btree_set.h>

#include <string>
#include <vector>

#include "broker/persistence/delivery/feed.h"
#include "broker/persistence/retained/value.h"
#include "broker/persistence/retained/value_table.h"
#include "common/base/log.h"

namespace pssp::retained {

// Every retained value. They are all in memory, and retention.retained_max_bytes bounds them.
//
// A value that was set at QoS 1 is durable with its message, whose record says that it is one. The changed
// values are copied to SQLite in rounds, so a topic costs one write a round however often it changes, and the
// start replays the log from where the last round began.
class Values {
 public:
  // Counts the changes since the start, from 1.
  using Serial = uint64_t;

  struct Entry {
    ValuePtr value;
    Serial serial = 0;  // Of the change that set it.
    bool is_unsaved = false;
  };
  using Entries = absl::btree_map<std::string, Entry, std::less<>>;

  class Observer {
   public:
    virtual ~Observer() = default;
    // A newer message is about to replace or clear it.
    virtual void on_outdated(const Entry& entry) = 0;
    virtual void on_erased(const store::Erasure& erasure) = 0;
  };

  // Loads them, and takes part in every erasure from then on.
  Values(store::Store& store, const delivery::Settings& settings, Now now);

  // Null for none.
  void set_observer(Observer* observer) { observer_ = observer; }

  const Entries& entries() const { return entries_; }
  uint64_t bytes() const { return bytes_; }
  Serial last_serial() const { return last_serial_; }
  // The first entry whose topic `filter` may match, at or after `from`, which is empty at first.
  Entries::const_iterator seek(std::string_view filter, std::string_view from) const;

  // Where to seek from after `topic`. It leaps over the topics that `filter` cannot match, so that a filter
  // such as "+/7/state" costs a step for each first level, and not one for each value.
  static std::string next_after(std::string_view filter, std::string_view topic);

  // How much bytes() would rise if this message became its topic's value.
  uint64_t growth_by(const store::Record& record) const;
  bool has_room_for(uint64_t growth) const {
    return growth == 0 || bytes_ - broker_bytes_ + growth <= settings_->retention.retained_max_bytes;
  }
  // About what the next round adds to the database, at most.
  uint64_t unsaved_growth() const { return bytes_ - std::min(bytes_, bytes_at_last_round_); }

  // Makes the message its topic's value, or clears that if it has no payload. One that was published to be
  // retained has been checked against the limit. One that only a rule keeps is left out if it does not fit.
  void set(ValuePtr value, Now now);
  // For a message of the log that is marked as a value. They come in the order of their offsets.
  void set_from_log(const store::Record& record, Now now);

  // Whether an erasure has come for a QoS 0 message while that waited its turn.
  bool is_erased(const Value& message) const;

  // Drops expired values, and goes on saving.
  void step(Now now, store::Budget& budget);
  Instant next_deadline(Now now) const;
  // False if the disk is full.
  bool save_all();
  // `action` runs once the values as they are now have been committed to SQLite.
  void when_saved(std::function<void()> action) { awaiting_round_.push_back(std::move(action)); }
  // Whether retention might remove a message that the start would still need in order to know a value.
  bool needs_log_kept(Now now) const;

 private:
  // The oldest change by a message of the log among some changes.
  struct FirstChange {
    store::Offset offset = UINT64_MAX;
    Instant at = kNever;
  };

  // The changes that are being copied to SQLite.
  struct Round {
    std::vector<std::string> topics;
    store::Offset log_end;
    uint64_t bytes;
    FirstChange first;
    std::vector<std::function<void()>> awaiting;
  };

  void replay(Now now);
  // The values leave memory once the transaction has committed.
  void erase(store::Transaction& transaction, const store::Erasure& erasure);
  void put(Entries::iterator position, ValuePtr value);
  void remove(Entries::iterator position);
  void uncount(const Entries::value_type& entry);
  // Brings the topic's row up to date, and returns the size of its content.
  size_t save(const std::string& topic);
  void drop_expired(Now now, store::Budget& budget);
  bool has_changes() const {
    return !changed_.empty() || first_change_.at != kNever || !awaiting_round_.empty();
  }
  bool is_round_due(Now now) const;
  void begin_round();
  bool save_some(store::Budget& budget);

  store::Store& store_;
  const delivery::Settings& settings_;
  ValueTable table_;
  Observer* observer_ = nullptr;

  Entries entries_;
  uint64_t bytes_ = 0;
  uint64_t broker_bytes_ = 0;  // Of the broker's own topics, which are outside the limit.
  Serial last_serial_ = 0;
  absl::btree_set<std::pair<uint64_t, std::string>> by_expiry_;  // Unix milliseconds, and the topic.
  log::RateLimited warnings_;

  store::Offset saved_before_ = 0;
  uint64_t bytes_at_last_round_ = 0;
  // The topics that have changed since the last round began. An entry is marked as unsaved while its
  // topic is here or in the round.
  absl::btree_set<std::string, std::less<>> changed_;
  FirstChange first_change_;
  std::vector<std::function<void()>> awaiting_round_;
  std::optional<Round> round_;
  Instant next_round_;
  bool is_disk_full_ = false;
};

}  // namespace pssp::retained
