#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "common/base/byte_buffer.h"
#include "common/io/pipe.h"

// What the cores say to each other: QoS 0 messages, and who wants them.
namespace pssp::messages {

// Names a member of a group on its core. It is reused only once every other core has confirmed its leaving.
using MemberId = uint32_t;

// A QoS 0 message.
struct Forward {
  // The member of a group that it is for. Without one, it is for every broadcast subscription that it
  // matches.
  std::optional<MemberId> member;
  uint32_t first;  // A range of MeshBatch::contents, which several may share.
  uint32_t bytes;
  uint32_t expiry_seconds;  // MQTT's, or 0.
  bool has_headers;
};

// Messages that a group missed, for this member to report.
struct Missed {
  MemberId member;
  uint64_t messages;
};

// The sending core has gained its first broadcast subscription to a filter, or lost its last.
struct BroadcastChange {
  std::string filter;
  bool wanted;
};

// What has happened to a member of a group on the sending core.
struct MemberChange {
  enum class Kind : uint8_t { joined, left, congested, relieved };

  Kind kind;
  std::string filter;
  std::string share_group;
  MemberId member;
};

// Changes nothing. A core takes a batch only when the fan-outs of the one before have finished, so confirming
// this says that the messages of all earlier batches are with their subscriptions.
struct Barrier {};

using RouteChange = std::variant<BroadcastChange, MemberChange, Barrier>;

// The receiver handles these in the order in which they are declared. So when it sees a change of its own
// confirmed, it has already seen every message that was routed without that change.
struct MeshBatch {
  ByteBuffer contents;
  std::vector<Forward> forwards;
  std::vector<Missed> missed;
  std::vector<RouteChange> changes;
  uint64_t confirmed = 0;  // How many of the receiver's route changes the sender has applied in all.
};

// A pipe from each core to each other one.
class Mesh {
 public:
  static constexpr size_t kPipeBatches = 16;

  explicit Mesh(const std::vector<io::Doorbell*>& doorbells) : cores_(doorbells.size()) {
    for (io::Doorbell* from : doorbells) {
      for (io::Doorbell* to : doorbells) {
        pipes_.push_back(from == to ? nullptr : std::make_unique<Pipe>(kPipeBatches, *from, *to));
      }
    }
  }

  using Pipe = io::Pipe<MeshBatch>;

  size_t cores() const { return cores_; }
  Pipe& pipe(size_t from, size_t to) { return *pipes_[from * cores_ + to]; }

 private:
  size_t cores_;
  std::vector<std::unique_ptr<Pipe>> pipes_;
};

}  // namespace pssp::messages
