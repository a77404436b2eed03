#include "client/request_frames.h"

#include "client/errors.h"
#include "common/base/text.h"
#include "common/wire/frame.h"

namespace pssp::client {

json::Object parse_members(std::string_view members_json) try {
  return json::parse_object(members_json);
} catch (const json::Error& error) {
  throw invalid_request(concat("a request's members must be a JSON object: ", error.what()));
}

ByteBuffer request_frame(uint64_t id, std::string_view op, json::Object members) {
  if (members.has("id") || members.has("op"))
    throw invalid_request("the members id and op are set by the library");
  ByteBuffer frame;
  wire::append_json_frame(frame, wire::FrameType::request, members.set("id", id).set("op", op));
  return frame;
}

Response Response::parse(std::string_view body) {
  const json::Object response = json::parse_object(body);
  if (response.has("error")) return {response.integer("id"), broker_error(response.object("error"))};
  return {response.integer("id"), response.object("result")};
}

json::Object Response::take_or_throw() {
  if (const Error* error = std::get_if<Error>(&outcome)) throw Error(*error);
  return std::move(std::get<json::Object>(outcome));
}

json::Value position_value(const StartPosition& position) {
  switch (position.kind) {
    case StartPosition::Kind::latest:
      return "latest";
    case StartPosition::Kind::earliest:
      return "earliest";
    case StartPosition::Kind::offset:
      return json::Object{{"offset", position.value}};
    case StartPosition::Kind::time:
      return json::Object{{"time", position.value}};
    case StartPosition::Kind::resume:
      break;
  }
  return "resume";
}

json::Value position_value(const EndPosition& position) {
  if (position.kind == EndPosition::Kind::now) return "now";
  return json::Object{{position.kind == EndPosition::Kind::offset ? "offset" : "time", position.value}};
}

Error request_timed_out(std::string_view op) {
  return {code::kTimeout,
          concat("the broker did not answer ", printable(op, 64), " in time; the outcome is unknown")};
}

}  // namespace pssp::client
