#pragma once

#include "broker/messages/storage_links.h"

namespace pssp::network {

// Gathers a turn's commands and publishes into batches for the persistence thread. It always takes what it is
// given: sessions ask takes_commands() first, and the PublishQueue bounds the publishes.
class StorageFeed {
 public:
  static constexpr size_t kMaxBatchEntries = 4096;
  // How many batches of commands may wait on the core while their pipe is full.
  static constexpr size_t kMaxWaitingBatches = 16;

  explicit StorageFeed(messages::CoreLink& link) : link_(link) {}

  bool takes_commands() const { return link_.commands.backlog() < kMaxWaitingBatches; }
  // Not while commands wait on the core, which publishes must not overtake.
  bool takes_publishes() const { return !link_.commands.is_backed_up(); }

  template <typename Action>
  void add_command(messages::SessionId session, Action action) {
    commands_.push_back({session, std::move(action)});
    if (commands_.size() >= kMaxBatchEntries) link_.commands.send(std::exchange(commands_, {}));
  }

  // Joins `ack` to the command before, if that acknowledges the deliveries just ahead of these.
  void add_ack(messages::SessionId session, const messages::Ack& ack);

  void add_publish(const messages::QueuedPublish& publish, std::string_view content) {
    if (publishes_.publishes.empty()) begin_publishes();
    publishes_.publishes.push_back(publish);
    publishes_.contents.append(content);
    if (publishes_.contents.size() >= messages::kPublishBatchBytes ||
        publishes_.publishes.size() >= kMaxBatchEntries) {
      send();
    }
  }

  // Sends what has been gathered. It is called at the end of each turn.
  void flush();

 private:
  void begin_publishes();
  [[gnu::noinline]] void send();

  messages::CoreLink& link_;
  messages::CommandBatch commands_;
  messages::PublishBatch publishes_;
  // The size of the last batch of publishes, which is the best guess at that of the next.
  size_t last_publishes_ = 0;
  size_t last_content_bytes_ = 0;
};

}  // namespace pssp::network
