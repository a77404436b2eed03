// The JSON that clients send: CONNECT, SUBSCRIBE and management requests. Only a json::Error may
// escape a parser, and what it accepts is within the protocol's bounds.

#include "broker/control/management/operations.h"
#include "common/wire/requests.h"
#include "common/wire/topic.h"
#include "fuzz.h"

namespace pssp::fuzz {
namespace {

// Any refusal can be sent as it is.
void check_reply(const wire::Error& error) {
  require(wire::Error::from_json(json::parse_object(error.to_json().dump())).code == error.code);
}

void check_connect(std::string_view body) {
  const wire::Connect connect = wire::parse_connect(body);
  require(wire::is_valid_name(connect.client_id) && wire::is_valid_name(connect.username));
  require(connect.keep_alive_seconds >= 1 && connect.keep_alive_seconds <= 3600);
}

void check_subscribe(std::string_view body) {
  const json::Object object = json::parse_object(body);
  const wire::OrError<wire::Subscribe> parsed = wire::parse_subscribe(object);
  if (const auto* refusal = std::get_if<wire::Error>(&parsed)) return check_reply(*refusal);
  const auto& request = std::get<wire::Subscribe>(parsed);
  require(request.subscription_id != 0 && wire::is_valid_filter(request.filter));
  require(request.qos == 0 || wire::is_valid_name(request.worker_id));
  require(request.share_group.empty() ||
          (request.qos == 1 && request.from.kind == wire::Position::Kind::resume));
}

void check_management(std::string_view body) {
  static const config::Service service{
      .permissions = {"principal.provision", "principal.delete", "broker.inspect", "broker.operate"},
      .principal_kinds = {auth::Kind::device},
      .client_id_patterns = {"d*"},
      .username_patterns = {"*"},
      .allows_broadcast = true,
      .allows_shared = true,
      .allowed_share_groups = {"g"},
      .publish_topic_patterns = {"up/*"},
      .subscribe_topic_patterns = {"down/*", "up/+"}};
  const management::Decision decision = management::decide(service, wire::parse_request(body).body);
  require((decision.operation + decision.target).find('\n') == std::string::npos);
  if (const auto* refusal = std::get_if<wire::Error>(&decision.action)) return check_reply(*refusal);

  const auto* provision = decision.accepted<messages::Provision>();
  if (provision == nullptr) return;
  const auth::PrincipalSpec& spec = provision->spec;
  require(spec.kind == auth::Kind::device && spec.client_id.starts_with('d'));
  for (const std::string& filter : spec.publish_filters) {
    require(wire::is_valid_topic(filter) && wire::matches("up/+", filter));
  }
  for (const auth::Grant& grant : spec.grants) {
    require(wire::covers("up/+", grant.filter) ||
            (wire::is_valid_topic(grant.filter) && wire::matches("down/+", grant.filter)));
    require(!grant.is_shared() || grant.share_group == "g");
  }
}

}  // namespace

void run(std::string_view input) {
  for (const auto check : {check_connect, check_subscribe, check_management}) {
    try {
      check(input);
    } catch (const json::Error& error) {
      check_reply(wire::make_error(wire::code::kProtocolError, error.what()));
    }
  }
}

}  // namespace pssp::fuzz
