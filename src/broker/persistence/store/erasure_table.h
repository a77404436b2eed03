#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "broker/persistence/store/erasure.h"
#include "broker/persistence/store/log.h"

namespace pssp::store {

// Every erasure that was ordered. One is *pending* until its bytes are in no file, and hides its messages
// until then. A finished one is kept so that a restore can repeat it.
class ErasureTable {
 public:
  static constexpr size_t kMaxPending = 65'536;
  static constexpr uint64_t kMaxRemembered = 1'000'000;

  struct Status {
    uint64_t id = 0;
    uint64_t requested_unix_ms = 0;
    uint64_t finished_unix_ms = 0;  // 0 while it is pending.
  };

  // Deletes, within the erasure's own transaction, what it covers of something that is kept outside the log.
  using Hook = std::function<void(Transaction&, const Erasure&)>;

  // Loads the pending ones. Throws Damage.
  explicit ErasureTable(Database& database);

  // Whatever the hook refers to must live as long as erasures are ordered.
  void add_hook(Hook hook) { hooks_.push_back(std::move(hook)); }

  // Whether another may be ordered now. If not, the request is worth repeating later.
  bool has_room() const { return pending_.all().size() < kMaxPending; }
  // The actor's erasure with this ID, or without an ID its latest.
  std::optional<Status> status(std::string_view actor, std::optional<uint64_t> id);

  ErasureSet& pending() { return pending_; }
  // No pending erasure concerns a message from this offset on.
  Offset reach() const { return reach_; }
  // Rises whenever the pending ones change.
  uint32_t changes() const { return changes_; }

  // ---- Inside a transaction

  // Gives it its ID, and returns that. See Store::erase().
  uint64_t add(Transaction& transaction, Erasure erasure, std::string_view actor);
  void finish_through(Transaction& transaction, uint64_t id, uint64_t unix_ms);
  // An erasure also covers the commits that were in flight. If those fail, or a crash takes them, their
  // offsets are given again, and this must be durable before that. No commit is in flight.
  void confine_to(Transaction& transaction, Log& log);

 private:
  void load_pending();
  void keep(Erasure erasure);

  Database& database_;
  std::vector<Hook> hooks_;
  ErasureSet pending_;
  Offset reach_ = 0;
  uint32_t changes_ = 0;
};

}  // namespace pssp::store
