#include "client/receiver.h"

#include <algorithm>

#include "client/errors.h"
#include "client/request_frames.h"
#include "common/base/text.h"
#include "common/wire/topic.h"

namespace pssp::client {
namespace {

constexpr unsigned kMaxConcurrency = 1024;
constexpr size_t kAckRangeBytes = 12;
constexpr size_t kAckRangesPerFrame = 4096;
// Handlers wait for their answers to be written at most this often. So a crash repeats no more finished work
// than this, and quick handlers still share their writes.
constexpr std::chrono::milliseconds kAnswerLag{1};
constexpr std::string_view kSlowConsumer = "slow_consumer";

bool is_reliable(const Receiver::Item& item) {
  const Message* message = std::get_if<Message>(&item);
  return message != nullptr && message->qos == 1;
}

// The broker sends these again to the next SUBSCRIBE, or a QoS 1 message perhaps to another worker.
bool ends_with_subscription(const Receiver::Item& item) {
  return is_reliable(item) || std::holds_alternative<EndMarker>(item);
}

// As much as MSGNACK takes, in whole characters.
std::string nack_text(std::string_view reason) {
  std::string text =
      is_valid_utf8(reason) ? std::string(reason.substr(0, wire::kMaxNackReasonBytes)) : printable(reason);
  text.resize(std::min(text.size(), wire::kMaxNackReasonBytes));
  while (!is_valid_utf8(text)) text.pop_back();
  return text;
}

size_t memory_bytes(const Message& message) {
  size_t bytes = sizeof message + message.topic.size() + message.payload.size();
  for (const auto& header : message.headers)
    bytes += sizeof header + header.first.size() + header.second.size();
  return bytes;
}

}  // namespace

Receiver::Receiver(std::string filter, SubscribeOptions options)
    : filter_(std::move(filter)), options_(std::move(options)), until_(options_.until) {
  if (!wire::is_valid_filter(filter_)) {
    throw Error(std::string(wire::code::kInvalidFilter),
                concat("\"", printable(filter_, 80), "\" is no filter: a filter is ", wire::kFilterRule));
  }
  if (!wire::is_valid_name(options_.worker_id))
    throw invalid_request(concat("a worker ID is ", wire::kNameRule));
  if (!options_.share_group.empty() && !wire::is_valid_name(options_.share_group)) {
    throw invalid_request(concat("a group's name is ", wire::kNameRule));
  }
  if (options_.concurrency < 1 || options_.concurrency > kMaxConcurrency) {
    throw invalid_request(concat("concurrency must be 1 to ", kMaxConcurrency));
  }
  if (std::max({options_.from.value, until_ ? until_->value : 0, options_.max_inflight_bytes}) >
      json::kMaxInteger) {
    throw invalid_request("from, until and max_inflight_bytes must be below 2^53");
  }
}

json::Object Receiver::subscribe_body() const {
  json::Object body{
      {"subscriptionId", id_}, {"filter", filter_}, {"qos", options_.qos}, {"workerID", options_.worker_id}};
  if (!options_.share_group.empty()) body.set("shareGroup", options_.share_group);
  // Moving the cursor again on a reconnect would skip or repeat messages.
  if (!info_ && options_.from.kind != StartPosition::Kind::resume)
    body.set("from", position_value(options_.from));
  if (options_.earliest_if_new) body.set("ifNew", "earliest");
  if (options_.max_inflight != 0) body.set("maxInflight", options_.max_inflight);
  if (options_.max_inflight_bytes != 0) body.set("maxInflightBytes", options_.max_inflight_bytes);
  if (options_.retained) body.set("retained", true);
  if (options_.temporary) body.set("temporary", true);
  if (until_) body.set("until", position_value(*until_));
  return body;
}

std::optional<Error> Receiver::meet(const Features& features) {
  sends_reasons_ = features.has(wire::feature::kNackReason);
  for (const auto& [is_needed, name] : {std::pair(options_.retained, wire::feature::kRetained),
                                        std::pair(until_.has_value(), wire::feature::kUntil),
                                        std::pair(options_.temporary, wire::feature::kTemporary)}) {
    if (!is_active() || !is_needed || features.has(name)) continue;
    abandon(unsupported(name));
    return error_;
  }
  return std::nullopt;
}

void Receiver::write(ByteBuffer& out, Instant now, uint32_t& last_subscription_id) {
  if (id_ != 0) {
    write_answers(out, now);
    write_unsubscribe(out);
  } else if (is_active() && now >= subscribe_at_) {
    id_ = ++last_subscription_id;
    wire::append_json_frame(out, wire::FrameType::subscribe, subscribe_body());
  }
}

void Receiver::write_answers(ByteBuffer& out, Instant now) {
  awaits_write_ = wait_interval_ && (!acks_.empty() || !other_answers_.empty());
  for (size_t at = 0; at < acks_.size();) {
    const size_t count = std::min(acks_.size() - at, kAckRangesPerFrame);
    char* body = store_be(
        wire::begin_frame(out, wire::FrameType::msgack, 0, sizeof id_ + count * kAckRangeBytes), id_);
    for (const size_t end = at + count; at < end; ++at) {
      body = store_be(store_be(body, acks_[at].first), acks_[at].count);
    }
  }
  acks_.clear();
  if (wait_interval_ && now >= next_wait_) {
    for (const Job& job : jobs_) {
      if (job.subscription_id == id_ && job.delivery_id != 0 && !job.answered) append_wait(job.delivery_id);
    }
    // The broker times the oldest delivery. That may be waiting for a handler that is busy with QoS 0, or
    // with a message of the connection before.
    const auto waiting = std::find_if(inbox_.begin(), inbox_.end(), is_reliable);
    if (!jobs_.empty() && waiting != inbox_.end()) append_wait(std::get<Message>(*waiting).delivery_id_);
    next_wait_ = now + *wait_interval_;
  }
  out.append(other_answers_.view());
  other_answers_.clear();
}

void Receiver::write_unsubscribe(ByteBuffer& out) {
  // A plain UNSUBSCRIBE returns what is unacknowledged, so it waits for the running handlers' answers.
  if (phase_ == phase_told_ || (phase_ == Phase::stopping && !jobs_.empty())) return;
  json::Object body{{"subscriptionId", id_}};
  if (phase_ == Phase::draining) body.set("drain", true);
  if (forget_ == Forget::pending) body.set("forget", true);
  wire::append_json_frame(out, wire::FrameType::unsubscribe, body);
  phase_told_ = phase_;
}

Instant Receiver::next_deadline() const {
  if (id_ == 0) return is_active() ? subscribe_at_ : kNever;
  return wait_interval_ && !jobs_.empty() ? next_wait_ : kNever;
}

void Receiver::on_suback(const json::Object& body) {
  const bool resumed = body.boolean_or("resumed", false);
  if (info_ && options_.qos == 1 && !resumed) on_gap({.reason = "not_resumed"});
  info_ = {body.optional_string("shareGroup").value_or(""), resumed};
  // Or "now" would move with each reconnect.
  if (const auto offset = body.optional_integer("untilOffset")) until_ = EndPosition::offset(*offset);
  if (const auto timeout = body.optional_integer("ackTimeoutSeconds", 1, UINT32_MAX)) {
    wait_interval_ = Duration(std::chrono::seconds(*timeout)) / 3;
  }
}

void Receiver::on_message(const wire::Message& received) {
  if (phase_ == Phase::stopping) return;
  Message message;
  message.topic = received.content.topic;
  message.payload = received.content.payload;
  const auto add_header = [&](std::string_view name, std::string_view value) {
    message.headers.emplace_back(name, value);
  };
  if (!wire::for_each_header(received.content.headers, add_header)) throw protocol_error("malformed headers");
  const wire::DeliveryStamp& stamp = received.stamp;
  message.retained = stamp.retained;
  message.subscription_id_ = id_;
  message.delivery_id_ = stamp.delivery_id;
  if (stamp.delivery_id != 0) {
    message.qos = 1;
    message.offset = stamp.offset;
    message.sequence = stamp.sequence;
    message.stored_at += std::chrono::microseconds(stamp.stored_unix_us);
    message.attempt = stamp.attempt;
    message.redelivered = stamp.redelivered;
  } else if (live_bytes_ >= std::max<size_t>(options_.max_buffered_bytes, 1)) {
    // To stop reading instead would also hold up the PUBACKs that a busy handler may be waiting for.
    on_gap({.reason = std::string(kSlowConsumer), .messages = 1});
    return;
  } else {
    live_bytes_ += memory_bytes(message);
  }
  inbox_.emplace_back(std::move(message));
}

void Receiver::on_gap(Gap gap) {
  Gap* last = inbox_.empty() ? nullptr : std::get_if<Gap>(&inbox_.back());
  if (last != nullptr && last->reason == gap.reason) {
    last->messages += gap.messages;
    last->through_offset = std::max(last->through_offset, gap.through_offset);
  } else {
    inbox_.emplace_back(std::move(gap));
  }
}

void Receiver::on_end_marker(EndMarker marker) {
  if (is_active()) inbox_.emplace_back(marker);
}

void Receiver::on_unsuback() {
  if (phase_told_ == Phase::stopping && forget_ == Forget::pending) forget_ = Forget::over;
  detach();
}

void Receiver::retry_at(Instant when) {
  subscribe_at_ = when;
  detach();
}

void Receiver::disconnected() {
  if (options_.temporary && info_ && is_active())
    abandon(Error(code::kConnectionLost, "a temporary cursor ends with its connection"));
  subscribe_at_ = {};
  detach();
}

void Receiver::on_written(Instant now) {
  awaits_write_ = false;
  answers_may_lag_until_ = now + kAnswerLag;
}

bool Receiver::holds_handlers_back(Instant now) const {
  const bool has_unwritten_answers = awaits_write_ || !acks_.empty() || !other_answers_.empty();
  return wait_interval_ && has_unwritten_answers && now >= answers_may_lag_until_;
}

void Receiver::detach() {
  if (forget_ == Forget::pending) {
    forget_ = Forget::over;
    if (!error_)
      error_ = Error(code::kConnectionLost, "the broker did not confirm that the cursor is deleted");
  }
  id_ = 0;
  awaits_write_ = false;
  acks_.clear();
  other_answers_.clear();
  wait_interval_.reset();
  std::erase_if(inbox_, ends_with_subscription);
}

Receiver::Item Receiver::take(Instant now) {
  Item item = std::move(inbox_.front());
  inbox_.pop_front();
  // The broker's timer for this one started no earlier than the last answer, or its own arrival.
  if (jobs_.empty() && wait_interval_) next_wait_ = now + *wait_interval_;
  const Message* message = std::get_if<Message>(&item);
  jobs_.push_back(message != nullptr ? Job{message->subscription_id_, message->delivery_id_} : Job{});
  if (message != nullptr && message->qos == 0) live_bytes_ -= memory_bytes(*message);
  const EndMarker* marker = std::get_if<EndMarker>(&item);
  if (marker != nullptr && *marker == EndMarker::until) drain();
  return item;
}

std::vector<Receiver::Job>::iterator Receiver::find_job(uint32_t subscription_id, uint64_t delivery_id) {
  return std::find_if(jobs_.begin(), jobs_.end(), [&](const Job& job) {
    return job.subscription_id == subscription_id && job.delivery_id == delivery_id;
  });
}

void Receiver::finish(const Item& item, std::optional<Answer> implied, Refusal refusal) {
  const Message* message = std::get_if<Message>(&item);
  if (message != nullptr && implied) answer(*message, *implied, refusal);
  jobs_.erase(message != nullptr ? find_job(message->subscription_id_, message->delivery_id_)
                                 : find_job(0, 0));
}

void Receiver::answer(const Message& message, Answer answer, Refusal refusal) {
  const uint64_t delivery_id = message.delivery_id_;
  if (delivery_id == 0 || message.subscription_id_ != id_) return;
  if (answer == Answer::keep_working) {
    append_wait(delivery_id);
    return;
  }
  const auto job = find_job(id_, delivery_id);
  if (job != jobs_.end()) {
    if (job->answered) return;
    job->answered = true;
  }
  if (answer != Answer::ack) {
    append_nack(delivery_id, answer, refusal);
  } else if (!acks_.empty() && acks_.back().first + acks_.back().count == delivery_id) {
    ++acks_.back().count;
  } else {
    acks_.push_back({delivery_id, 1});
  }
}

void Receiver::append_nack(uint64_t delivery_id, Answer answer, Refusal refusal) {
  const uint8_t flags = answer == Answer::release ? wire::flag::kNotAttempted : 0;
  const auto delay_ms =
      static_cast<uint32_t>(std::clamp<int64_t>(refusal.delay.count(), 0, wire::kMaxNackDelayMs));
  const std::string text = sends_reasons_ ? nack_text(refusal.reason) : "";
  char* body = wire::begin_frame(other_answers_, wire::FrameType::msgnack, flags,
                                 sizeof id_ + sizeof delivery_id + sizeof delay_ms + text.size());
  std::copy(text.begin(), text.end(), store_be(store_be(store_be(body, id_), delivery_id), delay_ms));
}

void Receiver::append_wait(uint64_t delivery_id) {
  char* body =
      wire::begin_frame(other_answers_, wire::FrameType::msgwait, 0, sizeof id_ + sizeof delivery_id);
  store_be(store_be(body, id_), delivery_id);
}

void Receiver::drain() {
  if (is_active()) phase_ = Phase::draining;
}

void Receiver::stop(bool forget) {
  phase_ = Phase::stopping;
  std::erase_if(inbox_, [](const Item& item) { return !std::holds_alternative<Gap>(item); });
  live_bytes_ = 0;
  const bool starts_forgetting = forget && forget_ == Forget::no;
  if (starts_forgetting) forget_ = Forget::pending;
  // It is too late to forget once UNSUBSCRIBE has gone out without that.
  if (id_ == 0 || (starts_forgetting && phase_told_ == Phase::stopping)) detach();
}

void Receiver::abandon(std::optional<Error> error) {
  if (!error_ && !has_finished()) error_ = std::move(error);
  id_ = 0;
  stop(false);
}

}  // namespace pssp::client
