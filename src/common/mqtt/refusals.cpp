#include "common/mqtt/refusals.h"

#include <span>

#include "common/wire/error.h"

namespace pssp::mqtt {
namespace {

namespace code = wire::code;

struct Translation {
  std::string_view code;
  Reason reason;
};

constexpr Translation kInConnack[] = {
    {code::kAuthenticationFailed, Reason::bad_user_name_or_password},
    {code::kCredentialsChanged, Reason::bad_user_name_or_password},
    {code::kPublishNotAuthorized, Reason::not_authorized},
    {code::kServerBusy, Reason::server_busy},
    {code::kLimitExceeded, Reason::quota_exceeded},
    {code::kStorageFull, Reason::quota_exceeded},
};

constexpr Translation kInPuback[] = {
    {code::kPublishNotAuthorized, Reason::not_authorized},
    {code::kInvalidTopic, Reason::topic_name_invalid},
    {code::kLimitExceeded, Reason::quota_exceeded},
    {code::kStorageFull, Reason::quota_exceeded},
};

constexpr Translation kInSuback[] = {
    {code::kSubscribeNotAuthorized, Reason::not_authorized},
    {code::kDeliveryNotAuthorized, Reason::not_authorized},
    {code::kPermissionsChanged, Reason::not_authorized},
    {code::kInvalidFilter, Reason::topic_filter_invalid},
    {code::kLimitExceeded, Reason::quota_exceeded},
    {code::kStorageFull, Reason::quota_exceeded},
};

constexpr Translation kInDisconnect[] = {
    {code::kProtocolError, Reason::protocol_error},
    {code::kFrameTooLarge, Reason::packet_too_large},
    {code::kKeepaliveTimeout, Reason::keep_alive_timeout},
    {code::kAckTimeout, Reason::quota_exceeded},
    {code::kShuttingDown, Reason::server_shutting_down},
    {code::kStorageFailed, Reason::server_shutting_down},
    {code::kServerBusy, Reason::server_busy},
    {code::kProducerTakenOver, Reason::session_taken_over},
    {code::kSubscriptionTakenOver, Reason::session_taken_over},
    {code::kAuthenticationFailed, Reason::not_authorized},
    {code::kCredentialsChanged, Reason::not_authorized},
    {code::kPermissionsChanged, Reason::not_authorized},
    {code::kPublishNotAuthorized, Reason::not_authorized},
    {code::kSubscribeNotAuthorized, Reason::not_authorized},
    {code::kDeliveryNotAuthorized, Reason::not_authorized},
    {code::kClosedByOperator, Reason::administrative_action},
    {code::kNotFound, Reason::administrative_action},
    {code::kInvalidTopic, Reason::topic_name_invalid},
    {code::kInvalidFilter, Reason::topic_filter_invalid},
    {code::kLimitExceeded, Reason::quota_exceeded},
    {code::kStorageFull, Reason::quota_exceeded},
};

Reason translate(std::span<const Translation> table, std::string_view name, Reason otherwise) {
  for (const Translation& row : table) {
    if (row.code == name) return row.reason;
  }
  return otherwise;
}

}  // namespace

Reason reason_for(PacketType type, std::string_view code) {
  constexpr Reason kOther = Reason::implementation_specific_error;
  switch (type) {
    case PacketType::connack:
      return translate(kInConnack, code, Reason::server_unavailable);
    case PacketType::puback:
    case PacketType::pubrec:
      return translate(kInPuback, code, kOther);
    case PacketType::suback:
      return translate(kInSuback, code, kOther);
    case PacketType::disconnect:
      return translate(kInDisconnect, code, kOther);
    default:
      return kOther;
  }
}

std::string_view code_for(Reason reason) {
  switch (reason) {
    case Reason::packet_too_large:
      return code::kFrameTooLarge;
    case Reason::topic_name_invalid:
      return code::kInvalidTopic;
    case Reason::topic_filter_invalid:
      return code::kInvalidFilter;
    case Reason::quota_exceeded:
      return code::kLimitExceeded;
    case Reason::bad_user_name_or_password:
    case Reason::bad_authentication_method:
      return code::kAuthenticationFailed;
    case Reason::implementation_specific_error:
    case Reason::client_identifier_not_valid:
      return code::kInvalidRequest;
    default:
      return code::kProtocolError;
  }
}

}  // namespace pssp::mqtt
