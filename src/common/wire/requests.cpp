#include "common/wire/requests.h"

#include "common/base/text.h"
#include "common/wire/frame.h"
#include "common/wire/topic.h"

namespace pssp::wire {
namespace {

std::string read_worker_id(const json::Object& body) {
  std::string worker_id = read_optional_name(body, "workerID");
  std::string alias = read_optional_name(body, "subscriberId");
  if (worker_id.empty()) return alias;
  if (!alias.empty() && alias != worker_id) throw json::Error("workerID and subscriberId differ");
  return worker_id;
}

// Reads {"offset": n} or {"time": milliseconds}.
std::optional<Position> read_point_in_log(const json::Value& value) {
  const json::Object* object = value.if_object();
  if (object == nullptr || object->members().size() != 1) return std::nullopt;
  if (object->has("offset")) return Position{Position::Kind::offset, object->integer("offset")};
  if (object->has("time")) return Position{Position::Kind::time, object->integer("time")};
  return std::nullopt;
}

std::optional<Position> read_until(const json::Object& body) {
  const json::Value* value = body.find("until");
  if (value == nullptr) return std::nullopt;
  if (const std::string* word = value->if_string(); word != nullptr && *word == "now") {
    return Position{Position::Kind::latest};
  }
  if (const std::optional<Position> point = read_point_in_log(*value)) return point;
  throw json::Error(R"(until must be "now", {"offset": n} or {"time": milliseconds})");
}

Subscribe read_subscribe(const json::Object& body) {
  body.allow_only({"subscriptionId", "filter", "qos", "workerID", "subscriberId", "shareGroup", "from",
                   "ifNew", "maxInflight", "maxInflightBytes", "retained", "temporary", "until"});
  Subscribe request{.subscription_id = read_subscription_id(body),
                    .filter = body.string("filter"),
                    .qos = static_cast<uint8_t>(body.optional_integer("qos", 0, 1).value_or(1)),
                    .worker_id = read_worker_id(body),
                    .share_group = read_optional_name(body, "shareGroup"),
                    .from = read_position(body, "from"),
                    .max_inflight = body.optional_integer("maxInflight", 1, UINT16_MAX)};
  request.max_inflight_bytes =
      body.optional_integer("maxInflightBytes", 1).value_or(request.max_inflight_bytes);
  const std::string if_new = body.optional_string("ifNew").value_or("latest");
  if (if_new != "latest" && if_new != "earliest")
    throw json::Error(R"(ifNew must be "latest" or "earliest")");
  request.earliest_if_new = if_new == "earliest";
  request.retained = body.boolean_or("retained", false);
  request.temporary = body.boolean_or("temporary", false);
  request.until = read_until(body);
  if (request.qos == 1 && request.worker_id.empty() && !request.temporary) {
    throw json::Error("workerID is required for QoS 1");
  }
  if (request.until && request.qos == 0) throw json::Error("until reads stored messages, so it needs QoS 1");
  if (request.until && request.retained) throw json::Error("until and retained cannot be combined");
  return request;
}

}  // namespace

const std::string& read_name(const json::Object& body, std::string_view member) {
  const std::string& name = body.string(member);
  if (!is_valid_name(name)) throw json::Error(concat(member, " must be ", kNameRule));
  return name;
}

std::string read_optional_name(const json::Object& body, std::string_view member) {
  return body.has(member) ? read_name(body, member) : std::string();
}

Connect parse_connect(std::string_view body) {
  const json::Object object = json::parse_object(body);
  Connect connect{.client_id = read_name(object, "clientId"),
                  .username = read_name(object, "username"),
                  .password = object.string("password"),
                  .producer_id = read_optional_name(object, "producerId")};
  connect.keep_alive_seconds =
      object.optional_integer("keepAliveSeconds", 1, 3600).value_or(connect.keep_alive_seconds);
  return connect;
}

Position read_position(const json::Object& body, std::string_view member) {
  using Kind = Position::Kind;
  const json::Value* value = body.find(member);
  if (value == nullptr) return {};
  if (const std::string* word = value->if_string()) {
    if (*word == "resume") return {Kind::resume};
    if (*word == "latest") return {Kind::latest};
    if (*word == "earliest") return {Kind::earliest};
  }
  if (const std::optional<Position> point = read_point_in_log(*value)) return *point;
  throw json::Error(
      concat(member, R"( must be "resume", "latest", "earliest", {"offset": n} or {"time": milliseconds})"));
}

uint32_t read_subscription_id(const json::Object& body) {
  return body.integer("subscriptionId", 1, UINT32_MAX);
}

OrError<Subscribe> parse_subscribe(const json::Object& body) {
  return read_or_refuse<Subscribe>([&]() -> OrError<Subscribe> {
    Subscribe request = read_subscribe(body);
    if (!is_valid_filter(request.filter))
      return make_error(code::kInvalidFilter, concat("a filter is ", kFilterRule));
    if (request.share_group.empty()) return request;
    if (std::optional<Error> refusal = check_fits_group(request)) return std::move(*refusal);
    return request;
  });
}

std::optional<Error> check_fits_group(const Subscribe& request) {
  if (request.qos == 0) return make_error(code::kInvalidRequest, "a subscription in a group needs QoS 1");
  if (request.from.kind != Position::Kind::resume) {
    return make_error(code::kInvalidRequest, R"(a group shares one cursor, so from must be "resume")");
  }
  if (request.retained || request.temporary || request.until) {
    return make_error(code::kInvalidRequest, "retained, temporary and until are not for a group");
  }
  return std::nullopt;
}

Request parse_request(std::string_view body) {
  json::Object object = json::parse_object(body);
  const json::Value* id = object.find("id");
  if (id == nullptr || id->if_integer() == nullptr) throw json::Error("a REQUEST needs an integer id");
  return {*id->if_integer(), std::move(object)};
}

void append_response(ByteBuffer& out, int64_t request_id, const Outcome& outcome) {
  json::Object body{{"id", request_id}};
  if (const auto* error = std::get_if<Error>(&outcome)) {
    body.set("error", error->to_json());
  } else {
    body.set("result", std::get<json::Object>(outcome));
  }
  append_json_frame(out, FrameType::response, body);
}

}  // namespace pssp::wire
