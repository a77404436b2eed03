#include "broker/network/refusals.h"

#include "common/base/text.h"
#include "common/wire/topic.h"

namespace pssp::network {

wire::Error publish_error(messages::Verdict verdict, const auth::PackedPrincipal& publisher, uint32_t limit) {
  namespace code = wire::code;
  using messages::Verdict;
  switch (verdict) {
    case Verdict::invalid_topic:
      return wire::make_error(code::kInvalidTopic, concat("a topic is ", wire::kTopicRule));
    case Verdict::not_authorized:
      return wire::make_error(code::kPublishNotAuthorized,
                              concat("no publish filter of ", publisher.client_id, " matches the topic"));
    case Verdict::reserved_header:
      return wire::make_error(
          code::kInvalidRequest,
          concat("header names that start with ", wire::kReservedHeaderPrefix, " belong to the broker"));
    case Verdict::too_many_topics:
      return wire::make_error(code::kLimitExceeded,
                              concat("the broker has reached limits.max_topics (", limit, ')'));
    case Verdict::too_many_topics_for_device:
      return wire::make_error(
          code::kLimitExceeded,
          concat(publisher.client_id, " has reached limits.max_topics_per_device (", limit, ')'));
    case Verdict::retained_full:
      return wire::make_error(code::kLimitExceeded,
                              "the retained values have reached retention.retained_max_bytes");
    case Verdict::log_full:
      return wire::make_error(code::kStorageFull,
                              "retention.max_bytes is reached, and a group is owed the oldest messages");
    case Verdict::disk_full:
    case Verdict::permitted:
      break;
  }
  PSSP_CHECK(verdict == Verdict::disk_full);
  return wire::make_error(code::kStorageFull, "the broker's disk is full");
}

std::string_view to_string(messages::Gap::Reason reason) {
  using enum messages::Gap::Reason;
  return reason == damaged ? "damaged" : reason == erased ? "erased" : "retention";
}

}  // namespace pssp::network
