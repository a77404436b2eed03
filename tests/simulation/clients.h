#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "broker/messages/core_messages.h"
#include "broker/persistence/store/types.h"
#include "common/base/clock.h"

// What the simulated clients remember.
namespace pssp::test {

struct Publisher {
  struct Unacknowledged {
    uint64_t publish_id;
    std::string topic;
    std::string payload;
    uint32_t expiry_seconds;
    bool retain;
  };

  std::string producer_id;
  messages::SessionId session = 0;  // 0 while it is away.
  uint64_t published_on_session = 0;
  std::deque<Unacknowledged> unacknowledged;
  uint64_t last_publish_id = 0;
  uint64_t sent_through = 0;
};

struct Reader {
  struct Held {
    store::Offset offset;
    Instant since;
    bool may_be_taken_back = false;
  };

  std::string client_id;
  std::string worker_id;
  std::string account;

  // The rest lasts for one session.
  struct Connection {
    messages::SessionId session = 0;
    uint32_t window = 0;
    std::optional<store::Offset> moves_to;  // Until SUBACK.
    // Its ack timer may run out in the next turn, and take back what that turn has just delivered too.
    bool is_overdue = false;
    bool has_unsubscribed = false;
    bool is_draining = false;     // The broker has had a turn since, so nothing more may come.
    bool may_have_ended = false;  // The broker may no longer count what it holds or acknowledges.
    uint64_t last_delivery_id = 0;
    store::Offset last_first_delivery = 0;
    uint64_t unsent_bytes = 0;
    std::map<uint64_t, Held> held;
    std::vector<std::pair<uint64_t, messages::Gap>> unconfirmed_gaps;  // Each with the delivery before it.
  } now;
};

}  // namespace pssp::test
