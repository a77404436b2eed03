#include "client/publish_queue.h"

#include <algorithm>

#include "client/errors.h"
#include "common/base/text.h"
#include "common/wire/topic.h"

namespace pssp::client {
namespace {

bool is_retained(const char* frame) {
  return (wire::read_frame_header(frame).flags & wire::flag::kRetained) != 0;
}

}  // namespace

void check_topic(std::string_view topic) {
  if (!wire::is_valid_topic(topic)) {
    throw Error(std::string(wire::code::kInvalidTopic),
                concat("\"", printable(topic, 80), "\" is no topic: a topic is ", wire::kTopicRule));
  }
}

Publication::Publication(std::string_view topic, std::string_view payload, const PublishOptions& options)
    : topic(topic),
      payload(payload),
      qos(options.qos),
      publish_id(options.publish_id),
      expiry_seconds(static_cast<uint32_t>(options.expiry.count())),
      retain(options.retain) {
  check_topic(topic);
  if (payload.size() > kMaxPayloadBytes) throw payload_too_large(payload.size(), kMaxPayloadBytes);
  if (options.qos != 0 && options.qos != 1) throw invalid_request("qos must be 0 or 1");
  if (options.expiry.count() != expiry_seconds)
    throw invalid_request("expiry must be 0 to 4294967295 seconds");
  if (options.qos == 0 && expiry_seconds != 0)
    throw invalid_request("expiry needs QoS 1: QoS 0 is not stored");
  if (publish_id > (qos == 1 ? wire::kMaxPublishId : 0))
    throw invalid_request("publish_id needs QoS 1, and is below 2^53");
  for (const auto& [name, value] : options.headers) {
    if (name.size() > UINT8_MAX) throw invalid_request("a header's name may have at most 255 bytes");
    if (name.starts_with(wire::kReservedHeaderPrefix)) {
      throw invalid_request("header names that start with pssp- belong to the broker");
    }
    if (value.size() <= wire::kMaxHeadersBytes) wire::append_header(headers, name, value);
    if (std::max(value.size(), headers.size()) > wire::kMaxHeadersBytes) {
      throw invalid_request(concat("the headers may have at most ", wire::kMaxHeadersBytes, " bytes"));
    }
  }
}

Error payload_too_large(size_t payload_bytes, size_t limit_bytes) {
  return {std::string(wire::code::kFrameTooLarge),
          concat("the payload has ", payload_bytes, " bytes, and the broker takes at most ", limit_bytes,
                 "; split it, or raise limits.max_payload_bytes")};
}

void ReliableQueue::add(const Publication& publication, PublishObserver observer) {
  const size_t start = frames_.size();
  // The ID is filled in when the frame is first sent, so that it is above the broker's mark of that time.
  wire::append_publish(frames_, wire::kMaxPublishId, publication.expiry_seconds, publication.topic,
                       publication.headers.view(), publication.payload, publication.retain);
  entries_.push_back({.publish_id = publication.publish_id,
                      .position = retired_bytes_ + start,
                      .expires_at = publication.expires_at,
                      .frame_bytes = static_cast<uint32_t>(frames_.size() - start),
                      .payload_bytes = static_cast<uint32_t>(publication.payload.size()),
                      .observer = std::move(observer)});
}

void ReliableQueue::connected(const SessionTerms& terms) {
  terms_ = terms;
  mark_ = terms.last_publish_id;
  last_publish_id_ = std::max(last_publish_id_, terms.last_publish_id);
  paused_until_.reset();
  deferred_id_ = 0;
  rewind(0);
}

bool ReliableQueue::window_admits(const Entry& entry) const {
  if (deferred_id_ != 0 && entry.publish_id != deferred_id_) return false;
  return window_messages_ == 0 || (window_messages_ < terms_.max_unacked_publishes &&
                                   window_bytes_ + entry.frame_bytes <= terms_.max_unacked_bytes);
}

std::optional<Error> ReliableQueue::check_before_sending(const Entry& entry, char* frame, Instant now) const {
  if (entry.payload_bytes > terms_.max_payload_bytes) {
    // Queued before this limit was known. Sending it would end the connection.
    return payload_too_large(entry.payload_bytes, terms_.max_payload_bytes);
  }
  if (is_retained(frame) && !terms_.features.has(wire::feature::kRetained))
    return unsupported(wire::feature::kRetained);
  if (entry.expires_at == kNever) return std::nullopt;
  char* expiry = frame + wire::kFrameHeaderBytes + sizeof entry.publish_id;
  // After storage_full the broker drops everything until the deferred one comes, so that must go regardless.
  if (now >= entry.expires_at && entry.publish_id != deferred_id_) {
    const std::string_view topic = wire::topic_of({expiry + sizeof(uint32_t), frame + entry.frame_bytes});
    return Error(code::kExpired,
                 concat("a message for ", printable(topic), " expired before it could be sent"));
  }
  const int64_t seconds_left = std::chrono::ceil<std::chrono::seconds>(entry.expires_at - now).count();
  store_be(expiry, static_cast<uint32_t>(std::clamp<int64_t>(seconds_left, 1, load_be<uint32_t>(expiry))));
  return std::nullopt;
}

void ReliableQueue::write(ByteBuffer& out, Instant now) {
  if (paused_until_ && now < *paused_until_) return;
  paused_until_.reset();
  for (; next_to_send_ < entries_.size(); ++next_to_send_) {
    Entry& entry = entries_[next_to_send_];
    if (entry.settled) continue;
    if (!window_admits(entry)) break;
    char* frame = frames_.data() + (entry.position - retired_bytes_);
    if (next_to_send_ == numbered_) {
      if (entry.publish_id == 0) entry.publish_id = ++last_publish_id_;
      store_be(frame + wire::kFrameHeaderBytes, entry.publish_id);
      ++numbered_;
    }
    if (std::optional<Error> error = check_before_sending(entry, frame, now)) {
      settle(entry, {.error = std::move(error)});
      continue;
    }
    out.append({frame, entry.frame_bytes});
    entry.in_flight = true;
    ++window_messages_;
    window_bytes_ += entry.frame_bytes;
  }
  retire_settled();
}

size_t ReliableQueue::index_of(uint64_t publish_id) const {
  if (numbered_ > 0 && entries_.front().publish_id == publish_id) return 0;
  const auto end = entries_.begin() + static_cast<ptrdiff_t>(numbered_);
  const auto found = std::partition_point(entries_.begin(), end,
                                          [&](const Entry& entry) { return entry.publish_id < publish_id; });
  return found != end && found->publish_id == publish_id ? found - entries_.begin() : size();
}

void ReliableQueue::on_stored(uint64_t publish_id, uint64_t sequence) {
  const size_t index = index_of(publish_id);
  if (index == size()) return;
  mark_ = std::max(mark_, publish_id);
  settle(entries_[index], {.sequence = sequence, .duplicate = sequence == 0});
  retire_settled();
}

void ReliableQueue::on_refused(uint64_t publish_id, const Error& error) {
  const size_t index = index_of(publish_id);
  if (index == size()) return;
  settle(entries_[index], {.error = error});
  retire_settled();
}

bool ReliableQueue::on_deferred(uint64_t publish_id, Instant retry_at) {
  const size_t index = index_of(publish_id);
  if (index == size() || !entries_[index].in_flight) return false;
  rewind(index);
  paused_until_ = retry_at;
  const bool is_news = deferred_id_ != publish_id;
  deferred_id_ = publish_id;
  return is_news;
}

size_t ReliableQueue::fail_all(const Error& error) {
  size_t unobserved = 0;
  for (Entry& entry : entries_) {
    if (entry.observer.on_done) {
      settle(entry, {.error = error});
    } else if (!entry.settled) {
      entry.settled = true;
      ++unobserved;
    }
  }
  retire_settled();
  return unobserved;
}

void ReliableQueue::leave_window(Entry& entry) {
  if (!entry.in_flight) return;
  entry.in_flight = false;
  --window_messages_;
  window_bytes_ -= entry.frame_bytes;
}

void ReliableQueue::rewind(size_t index) {
  while (next_to_send_ > index) leave_window(entries_[--next_to_send_]);
}

void ReliableQueue::settle(Entry& entry, PublishResult result) {
  if (entry.settled) return;
  entry.settled = true;
  leave_window(entry);
  if (entry.publish_id == deferred_id_) deferred_id_ = 0;
  if (entry.observer.on_done || result.error) {
    outcomes_.push_back({std::exchange(entry.observer, {}), std::move(result)});
  }
}

void ReliableQueue::retire_settled() {
  for (; !entries_.empty() && entries_.front().settled; entries_.pop_front()) {
    frames_.consume(entries_.front().frame_bytes);
    retired_bytes_ += entries_.front().frame_bytes;
    ++retired_;
    if (next_to_send_ > 0) --next_to_send_;
    if (numbered_ > 0) --numbered_;
  }
}

void LiveQueue::add(const Publication& publication) {
  wire::append_publish(frames_, 0, 0, publication.topic, publication.headers.view(), publication.payload,
                       publication.retain);
  ++added_;
}

size_t LiveQueue::drop_retained() {
  ByteBuffer kept;
  size_t dropped = 0;
  for (std::string_view rest = frames_.view(); !rest.empty();) {
    const size_t bytes = wire::kFrameHeaderBytes + wire::read_frame_header(rest.data()).body_bytes;
    if (is_retained(rest.data())) {
      ++dropped;
    } else {
      kept.append(rest.substr(0, bytes));
    }
    rest.remove_prefix(bytes);
  }
  frames_.swap(kept);
  return dropped;
}

void LiveQueue::write(ByteBuffer& out) {
  if (out.empty()) {
    out.swap(frames_);
  } else {
    out.append(frames_.view());
  }
  frames_.clear();
  written_ = added_;
  if (wanted_ > asked_) {
    asked_ = written_;
    store_be(wire::begin_frame(out, wire::FrameType::ping, 0, sizeof asked_), asked_);
  }
}

void LiveQueue::on_pong(std::string_view body) {
  retired_ = std::max(retired_, ByteReader(body).read<uint64_t>());
}

}  // namespace pssp::client
