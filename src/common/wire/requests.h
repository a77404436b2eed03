#pragma once

#include <optional>
#include <string>
#include <variant>

#include "common/base/byte_buffer.h"
#include "common/base/json.h"
#include "common/wire/error.h"

// The JSON bodies that a client sends, as the broker reads them.
namespace pssp::wire {

// Throws json::Error unless the member is a valid name.
const std::string& read_name(const json::Object& body, std::string_view member);
// Empty if the member is absent.
std::string read_optional_name(const json::Object& body, std::string_view member);

struct Connect {
  std::string client_id;
  std::string username;
  std::string password;
  uint32_t keep_alive_seconds = 30;
  std::string producer_id;  // Empty for none.
};

// Throws json::Error, which is a protocol_error.
Connect parse_connect(std::string_view body);

// Where a broadcast cursor starts, or is moved to.
struct Position {
  enum class Kind { resume, latest, earliest, offset, time };
  Kind kind = Kind::resume;
  uint64_t value = 0;  // An offset, or Unix milliseconds.
};

// `resume` if the member is absent. Throws json::Error.
Position read_position(const json::Object& body, std::string_view member);

struct Subscribe {
  uint32_t subscription_id = 0;
  std::string filter;
  uint8_t qos = 1;
  std::string worker_id;
  std::string share_group;  // Empty for none.
  Position from;
  bool earliest_if_new = false;
  std::optional<uint32_t> max_inflight;  // The default depends on the grant.
  uint64_t max_inflight_bytes = 4 * kMiB;
  bool retained = false;   // The current values come first, and then END.
  bool temporary = false;  // The cursor lives in memory, and ends with the subscription.
  // The last stored message that is wanted, inclusive: `latest` (for "now"), an offset or a time.
  std::optional<Position> until;
};

// Throws json::Error, which is a protocol_error.
uint32_t read_subscription_id(const json::Object& body);

// Whatever is wrong is refused with `invalid_request` or `invalid_filter`.
OrError<Subscribe> parse_subscribe(const json::Object& body);

// The refusal, if the request asks for something that a group cannot have.
[[nodiscard]] std::optional<Error> check_fits_group(const Subscribe& request);

struct Request {
  int64_t id = 0;
  json::Object body;  // With `id` and `op`.
};

// Throws json::Error, which is a protocol_error, unless it is an object with an integer `id`.
Request parse_request(std::string_view body);

using Outcome = OrError<json::Object>;
void append_response(ByteBuffer& out, int64_t request_id, const Outcome& outcome);

}  // namespace pssp::wire
