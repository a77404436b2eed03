#pragma once

#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "broker/persistence/store/mark.h"
#include "broker/persistence/store/row.h"

// Notes are the facts that must be stored atomically with a commit's messages. They are written in the
// commit's trailer, reach SQLite later, and are replayed from the tail after a crash.
namespace pssp::store {

struct MarkNote {
  std::string_view producer;  // ProducerKey::packed()
  Mark mark;
};

struct TopicNote {
  TopicId topic = 0;
  int64_t creator = 0;  // The principal that published to it first; 0 for the broker's own topics.
  std::string name;
};

struct PresenceNote {
  std::string client_id;
  bool is_online = false;
};

// The commit has the dead letters of these messages, so their cursor is no longer owed them.
struct DeadLetterNote {
  struct Original {
    Offset offset = 0;
    uint16_t failed_attempts = 0;
  };

  CursorId cursor = 0;
  std::vector<Original> originals;  // In offset order.
};

// The message at `offset` is a QoS 2 publish of a lasting MQTT session, whose packet ID is in use from now
// on.
struct PacketIdNote {
  int64_t session = 0;
  uint16_t packet_id = 0;
  Offset offset = 0;
};

// The commit has this will's message, so the will is spent.
struct WillNote {
  int64_t will = 0;
};

using Note = std::variant<MarkNote, TopicNote, PresenceNote, DeadLetterNote, PacketIdNote, WillNote>;

// The last row of a commit, without which the commit did not happen.
class Trailer {
 public:
  Trailer();

  void add(const ProducerKey& producer, const Mark& mark);
  void add(const TopicNote& note);
  void add(const PresenceNote& note);
  void add(const DeadLetterNote& note);
  void add(const PacketIdNote& note);
  void add(const WillNote& note);
  // `header` has the end of the commit as its offset. The log was durable before `durable_end` when the
  // commit was begun, which lets a reader tell damage from a write that a crash cut short.
  void finish(RowHeader header, Offset durable_end, LogKey key);

  std::string_view bytes() const { return bytes_.view(); }

  // Both take a sound trailer.
  static Offset durable_end_of(std::string_view trailer);
  static void for_each_note(std::string_view trailer, const std::function<void(Note)>& visit);

 private:
  ByteBuffer bytes_;
};

}  // namespace pssp::store
