#include "pairing/protocol/relay_link.h"

#include <algorithm>

#include "common/base/text.h"
#include "pairing/protocol/hex.h"

namespace pssp::pairing {
namespace {

constexpr std::string_view kSubscriptionId = "pair";
constexpr size_t kMaxQuotedBytes = 200;

std::string_view string_at(const json::Array& array, size_t index) {
  const std::string* text = index < array.size() ? array[index].if_string() : nullptr;
  return text != nullptr ? std::string_view(*text) : "";
}

// NIP-01 has no code for it; these words cover the common relays.
bool blames_the_date(std::string_view reason) {
  constexpr std::array<std::string_view, 5> kWords = {"created_at", "timestamp", "too old", "expired",
                                                      " date"};
  return std::any_of(kWords.begin(), kWords.end(),
                     [reason](std::string_view word) { return reason.find(word) != std::string_view::npos; });
}

}  // namespace

std::optional<std::string> RelayLink::take_frame() {
  if (failure_) return std::nullopt;
  if (!requested_) {
    requested_ = true;
    const json::Object filter{{"kinds", json::Array{kPairingKind}},
                              {"#p", json::Array{hex(session_->public_key())}}};
    return json::Value(json::Array{"REQ", kSubscriptionId, filter}).dump();
  }
  // The relay stores nothing, so an answer that came before the subscription would be lost.
  if (!subscribed_ || unanswered_bytes_ != 0 || queue_.empty()) return std::nullopt;
  std::string frame = publish_frame(queue_.front());
  unanswered_bytes_ = frame.size();
  return frame;
}

void RelayLink::on_frame(std::string_view text, Now now) try {
  const json::Value value = json::parse(text);
  if (failure_ || value.if_array() == nullptr) return;
  const json::Array& frame = *value.if_array();
  const std::string_view verb = string_at(frame, 0);
  const std::string_view subject = string_at(frame, 1);
  if (verb == "OK" && frame.size() >= 3 && frame[2].if_boolean() != nullptr) {
    const bool ours = unanswered_bytes_ != 0 && subject == hex(queue_.front().id);
    if (ours) on_answer(*frame[2].if_boolean(), string_at(frame, 3), now);
  }
  if (subject != kSubscriptionId) return;
  if (verb == "EOSE") subscribed_ = true;
  if (verb == "CLOSED")
    fail("it refused the subscription: " + printable(string_at(frame, 2), kMaxQuotedBytes));
  if (verb == "EVENT" && frame.size() >= 3) session_->on_event(Event::from_json(frame[2]), now);
} catch (const json::Error&) {
  // Dropped in silence, like any other event that fails validation.
  return;
}

void RelayLink::on_answer(bool accepted, std::string_view reason, Now now) {
  unanswered_bytes_ = 0;
  if (accepted || reason.starts_with("duplicate:")) {
    queue_.pop_front();
    front_redated_ = false;
    return;
  }
  if (blames_the_date(reason) && !front_redated_) {
    front_redated_ = true;
    if (std::optional<Event> again = session_->redated(queue_.front(), now)) {
      queue_.front() = std::move(*again);
      return;
    }
  }
  const char* hint = reason == "no live subscriber" ? " (the other device is no longer waiting)"
                     : blames_the_date(reason)      ? " (check this device's clock)"
                                                    : "";
  fail(concat("it refused a message: ", printable(reason, kMaxQuotedBytes), hint));
}

void RelayLink::fail(std::string cause) {
  if (!failure_) failure_ = std::move(cause);
}

}  // namespace pssp::pairing
