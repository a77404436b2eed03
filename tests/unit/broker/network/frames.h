#pragma once

#include <doctest/doctest.h>

#include <string>
#include <vector>

#include "broker/messages/core_messages.h"
#include "broker/messages/terms.h"

// A client's side of the protocol, and the persistence thread's, for the tests of the cores.
namespace pssp::network::test {

using wire::FrameType;

inline std::string frame(FrameType type, std::string_view body = {}, uint8_t flags = 0) {
  ByteBuffer out;
  wire::append_frame(out, type, body, flags);
  return std::string(out.view());
}

template <typename... Fields>
std::string fields(Fields... values) {
  ByteBuffer out;
  (out.append_be(values), ...);
  return std::string(out.view());
}

inline std::string publish(std::string_view topic, std::string_view payload, uint64_t publish_id = 0,
                           std::string_view headers = {}) {
  ByteBuffer out;
  wire::append_publish(out, publish_id, 0, topic, headers, payload);
  return std::string(out.view());
}

inline std::string subscribe(uint32_t id, std::string_view filter) {
  const json::Object body{{"subscriptionId", id}, {"filter", filter}, {"workerID", "w"}};
  return frame(FrameType::subscribe, body.dump());
}

inline std::string unsubscribe(uint32_t id) {
  return frame(FrameType::unsubscribe, json::Object{{"subscriptionId", id}}.dump());
}

struct Frame {
  FrameType type;
  uint8_t flags;
  std::string body;

  json::Object json() const { return json::parse_object(body); }
  std::string payload() const { return std::string(wire::parse_message(flags, body)->content.payload); }
};

// Moves the whole frames out of `stream`.
inline void take_frames(ByteBuffer& stream, std::vector<Frame>& frames) {
  while (stream.size() >= wire::kFrameHeaderBytes) {
    const wire::FrameHeader header = wire::read_frame_header(stream.data());
    if (stream.size() < wire::kFrameHeaderBytes + header.body_bytes) return;
    frames.push_back(
        {header.type, header.flags, std::string(stream.data() + wire::kFrameHeaderBytes, header.body_bytes)});
    stream.consume(wire::kFrameHeaderBytes + header.body_bytes);
  }
}

// Messages received, and messages reported in a GAP.
inline std::pair<uint64_t, uint64_t> count_messages(const std::vector<Frame>& frames) {
  std::pair<uint64_t, uint64_t> counts;
  for (const Frame& each : frames) {
    if (each.type == FrameType::message) ++counts.first;
    if (each.type == FrameType::gap) counts.second += each.json().integer("messages");
  }
  return counts;
}

// It publishes under news/ and jobs/. It hears news/# and news/+ as broadcast, and jobs/# in a group.
inline auth::Principal tester() {
  return {{.client_id = "tester",
           .publish_filters = {"news/#", "jobs/#"},
           .subscribe_filters = {"news/#", "jobs/#"},
           .grants = {{"news/#", ""}, {"news/+", ""}, {"jobs/#", "workers"}}}};
}

inline messages::Terms terms_for(messages::SessionId session, const auth::Principal& principal = tester()) {
  return {session, std::make_shared<auth::PackedPrincipal>(principal), std::chrono::seconds(30), kMiB, 4,
          8 * kMiB};
}

// What the persistence thread says to a command when all is well.
inline void answer(const messages::Command& command, messages::EventBatch& batch) {
  if (const auto* subscribing = std::get_if<messages::Subscribe>(&command.action)) {
    const uint32_t id = subscribing->request->subscription_id;
    batch.events.push_back({command.session, messages::Subscribed{id, subscribing->request->qos}});
  } else if (const auto* leaving = std::get_if<messages::Unsubscribe>(&command.action)) {
    batch.events.push_back({command.session, messages::Unsubscribed{leaving->subscription_id}});
  } else if (std::holds_alternative<messages::SessionEnded>(command.action)) {
    batch.events.push_back({command.session, messages::Released{}});
  }
}

inline void answer(const messages::QueuedPublish& queued, messages::EventBatch& batch) {
  const auto first = static_cast<uint32_t>(batch.receipts.size());
  batch.receipts.push_back({queued.publish_id, queued.publish_id});
  batch.events.push_back({queued.session, messages::PublishesStored{first, 1, queued.content_bytes}});
}

}  // namespace pssp::network::test
