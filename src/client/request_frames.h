#pragma once

#include <variant>

#include "common/base/byte_buffer.h"
#include "common/base/json.h"
#include "pssp/error.h"
#include "pssp/subscription.h"

// REQUEST and RESPONSE, which both planes share.
namespace pssp::client {

// Throws invalid_request unless it is a JSON object.
json::Object parse_members(std::string_view members_json);

ByteBuffer request_frame(uint64_t id, std::string_view op, json::Object members);

struct Response {
  uint64_t id = 0;
  std::variant<json::Object, Error> outcome;

  // Throws json::Error.
  static Response parse(std::string_view body);
  json::Object take_or_throw();
};

// As SUBSCRIBE's `from` and moveCursor's `to` have it.
json::Value position_value(const StartPosition& position);
// As SUBSCRIBE's `until` has it.
json::Value position_value(const EndPosition& position);

Error request_timed_out(std::string_view op);

}  // namespace pssp::client
