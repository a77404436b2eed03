#pragma once

#include <optional>

#include "broker/messages/mesh.h"
#include "broker/network/resources.h"

namespace pssp::network {

// Counts one core's route changes. A change is in force once every other core has confirmed it.
using ChangeNumber = uint64_t;

// One core's end of the mesh: it gathers a turn's traffic into a batch for each other core.
class MeshPort {
 public:
  static constexpr size_t kBatchBytes = 64 * kKiB;

  MeshPort(messages::Mesh& mesh, size_t core, Resources& resources);

  size_t cores() const { return peers_.size(); }

  // Starts a message. However often it is then forwarded to a core, it is copied for that core once, and the
  // core's broadcast subscriptions get it once.
  void begin_message() { ++message_; }
  // False if that core's pipe is backed up. The message is taken all the same.
  bool forward(size_t core, messages::MemberId member, std::string_view content, bool has_headers);

  void report_missed(size_t core, messages::Missed missed);
  ChangeNumber announce(const messages::RouteChange& change);
  ChangeNumber last_change() const { return last_change_; }
  bool is_in_force(ChangeNumber change) const;

  bool is_backed_up() const;
  // The caller applies the whole batch before it routes anything else.
  std::optional<messages::MeshBatch> receive(size_t core);
  void flush();
  size_t inbound_depth() const;

 private:
  struct Peer {
    messages::Mesh::Pipe* out = nullptr;  // Both are null for this core itself.
    messages::Mesh::Pipe* in = nullptr;
    messages::MeshBatch batch;
    bool has_news = false;
    size_t last_batch_bytes = 0;
    uint64_t copied_message = 0;
    uint64_t broadcast_message = 0;
    uint64_t applied = 0;        // Of its changes, here.
    ChangeNumber confirmed = 0;  // Of ours, there.
  };

  static void send(Peer& peer);

  Resources& resources_;
  std::vector<Peer> peers_;
  uint64_t message_ = 0;
  ChangeNumber last_change_ = 0;
};

}  // namespace pssp::network
