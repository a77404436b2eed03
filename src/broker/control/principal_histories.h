#pragma once

#include <absl/container/btree_map.h>

#include <array>
#include <list>
#include <map>
#include <memory_resource>
#include <string>
#include <vector>

#include "broker/control/mapped_memory.h"
#include "broker/messages/control_messages.h"
#include "common/base/json.h"

namespace pssp::control {

// What last went wrong for each principal, and when it was last connected. Only principals that exist have a
// history, of a bounded size, and the one that has been quiet for longest makes room for a new one.
class PrincipalHistories {
 public:
  static constexpr size_t kMaxPrincipals = 100'000;
  static constexpr size_t kMaxTextBytes = 200;

  enum class Kind { failed_login, refusal, disconnect };

  struct Event {
    uint64_t unix_ms;
    std::string_view reason;
    std::string_view detail;
    std::string_view address;  // Empty if it is unknown.
    std::string_view subject;  // The topic or filter. Empty if there is none.
  };

  explicit PrincipalHistories(size_t max_principals = kMaxPrincipals) : max_principals_(max_principals) {}

  void note(int64_t principal_id, Kind kind, const Event& event);
  // A session of the principal began or ended.
  void note_seen(int64_t principal_id, uint64_t unix_ms) { unsaved_sightings_[principal_id] = unix_ms; }

  // Adds getPrincipal's lastFailedLogin, lastRefusal and lastDisconnect, as far as they are known.
  void describe(int64_t principal_id, json::Object& result) const;
  // As far as this run of the broker knows better than the stored principal.
  uint64_t last_seen_unix_ms(const auth::Principal& principal) const;

  bool has_unsaved_sightings() const { return !unsaved_sightings_.empty(); }
  messages::SaveLastSeen take_unsaved_sightings(size_t limit);

  size_t size() const { return by_id_.size(); }

 private:
  struct Stored {
    uint64_t unix_ms = 0;
    std::pmr::string json;  // As text, which is a third of the size of a json::Object.
  };
  struct History {
    int64_t principal_id;
    std::array<Stored, 3> last;  // By Kind.
  };

  const size_t max_principals_;
  MappedPool pool_;
  std::pmr::list<History> by_age_{&pool_};  // The one with the latest event comes last.
  std::pmr::map<int64_t, std::pmr::list<History>::iterator> by_id_{&pool_};
  absl::btree_map<int64_t, uint64_t, std::less<>,
                  std::pmr::polymorphic_allocator<std::pair<const int64_t, uint64_t>>>
      unsaved_sightings_{&pool_};
};

}  // namespace pssp::control
