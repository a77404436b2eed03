#pragma once

#include "broker/messages/storage_links.h"

namespace pssp::network {

// Gathers a turn's commands and publishes into batches for the persistence thread.
class StorageFeed {
 public:
  static constexpr size_t kMaxBatchEntries = 4096;

  explicit StorageFeed(messages::CoreLink& link) : link_(link) {}

  // Both always take what they are given. Sessions ask first, which bounds the backlog.
  bool takes_commands() const { return !link_.commands.is_backed_up(); }
  bool takes_publishes() const { return !link_.publishes.is_backed_up() && takes_commands(); }

  template <typename Action>
  void add_command(messages::SessionId session, Action action) {
    commands_.push_back({session, std::move(action)});
    if (commands_.size() >= kMaxBatchEntries) send_commands();
  }

  // Joins it to the command before, if that acknowledges the deliveries just ahead of these.
  void add_ack(messages::SessionId session, const messages::Ack& ack);

  void add_publish(const messages::QueuedPublish& publish, std::string_view content) {
    if (publishes_.publishes.empty()) begin_publishes();
    publishes_.publishes.push_back(publish);
    publishes_.contents.append(content);
    if (publishes_.contents.size() >= messages::kPublishBatchBytes ||
        publishes_.publishes.size() >= kMaxBatchEntries) {
      send_publishes();
    }
  }

  // At the end of each turn.
  void flush();

 private:
  void begin_publishes();
  void send_commands();
  [[gnu::noinline]] void send_publishes();

  messages::CoreLink& link_;
  messages::CommandBatch commands_;
  messages::PublishBatch publishes_;
  // The best guess at the size of the next batch.
  size_t last_publishes_ = 0;
  size_t last_content_bytes_ = 0;
};

}  // namespace pssp::network
