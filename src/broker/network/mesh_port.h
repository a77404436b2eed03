#pragma once

#include <algorithm>
#include <optional>

#include "broker/messages/memory_budget.h"
#include "broker/messages/mesh.h"
#include "broker/messages/stats.h"
#include "common/wire/frame.h"

namespace pssp::network {

// Numbers one core's route changes from 1. A change is in force once every other core has confirmed it.
using ChangeNumber = uint64_t;

// One core's end of the mesh: it gathers a turn's traffic into a batch for each other core.
class MeshPort {
 public:
  static constexpr size_t kBatchBytes = 64 * kKiB;

  MeshPort(messages::Mesh& mesh, size_t core, messages::MemoryAccount& memory, messages::Counters& counters);

  size_t cores() const { return peers_.size(); }

  // Starts a message. However often it is then forwarded to a core, it is copied for that core once, and the
  // core's broadcast subscriptions get it once.
  void begin_message(uint32_t expiry_seconds) {
    ++message_;
    expiry_seconds_ = expiry_seconds;
  }
  // Each returns false if the pipe to `core` is backed up. The message is taken all the same.
  bool forward_to_broadcast(size_t core, const wire::Content& content);
  bool forward_to_member(size_t core, messages::MemberId member, const wire::Content& content);

  void report_missed(size_t core, messages::Missed missed);
  // Tells every other core.
  ChangeNumber announce(const messages::RouteChange& change);
  // Announces a Barrier, in a later batch than any message so far.
  ChangeNumber add_barrier();
  ChangeNumber last_change() const { return last_change_; }
  bool is_in_force(ChangeNumber change) const;

  // Whether the pipe to any other core is.
  bool is_backed_up() const;
  // The next batch from `core`. Its route changes count as applied, so the caller applies the whole batch
  // before it routes anything else.
  std::optional<messages::MeshBatch> receive(size_t core);
  void flush();
  // How many batches wait for this core.
  size_t inbound_depth() const;

 private:
  // The room that the next batch will need, so that it is not copied as it grows. The guess falls slowly,
  // since a turn ends with a small batch even in a flood.
  class SizeGuess {
   public:
    void learn(size_t size) { size_ = std::max(size, size_ - (size_ / 16)); }
    size_t with_margin() const { return size_ + (size_ / 8); }

   private:
    size_t size_ = 0;
  };

  struct Peer {
    messages::Mesh::Pipe* out = nullptr;  // Both pipes are null for this core itself.
    messages::Mesh::Pipe* in = nullptr;
    messages::MeshBatch batch;       // What is being gathered for the peer.
    bool has_news = false;           // The batch holds something, if only a confirmation.
    uint64_t copied_message = 0;     // The last message that was copied for the peer.
    uint64_t broadcast_message = 0;  // The last message that went to the peer's broadcast subscriptions.
    ChangeNumber applied = 0;        // How many of the peer's route changes this core has applied.
    ChangeNumber confirmed = 0;      // How many of this core's route changes the peer has applied.
    SizeGuess bytes_guess;
    SizeGuess forwards_guess;
  };

  // Adds the present message to the peer's batch, for its broadcast subscriptions unless the caller says
  // otherwise.
  messages::Forward& add_forward(Peer& peer, const wire::Content& content);
  static void send(Peer& peer);

  messages::MemoryAccount& memory_;
  messages::Counters& counters_;
  std::vector<Peer> peers_;      // By core.
  uint64_t message_ = 0;         // Numbers the calls of begin_message().
  uint32_t expiry_seconds_ = 0;  // The present message's.
  ChangeNumber last_change_ = 0;
};

}  // namespace pssp::network
