#include "push_gateway/api.h"

#include <strings.h>

#include "common/base/text.h"
#include "push_gateway/registry.h"

namespace pssp::push_gateway {
namespace {

constexpr size_t kMaxCallBytes = 8 * kKiB;

bool is_json_type(std::string_view content_type) {
  const std::string media_type(trim(content_type.substr(0, content_type.find(';'))));
  return strcasecmp(media_type.c_str(), "application/json") == 0;
}

HttpResponse wrong_method(const std::string& allowed) {
  HttpResponse response = error_response(405, "invalid_request", "use " + allowed);
  response.allow = allowed;
  return response;
}

}  // namespace

struct Api::Call {
  SignedRoute route;
  json::Object (Registry::*perform)(const SignedRequest&) const = nullptr;  // Null: a challenge, unsigned.
  unsigned status = 200;
  size_t max_body_bytes = kMaxCallBytes;
};

const Api::Call* Api::find_call(std::string_view target) {
  static const std::vector<Call> calls{
      {{"/v1/installations/challenges"}},
      {{"/v1/installations",
        "pssp.push.enroll.v1",
        "attestation",
        {"key_id", "app_profile", "endpoint", "endpoint_epoch", "expires_at"}},
       &Registry::enrol,
       201,
       kMaxEnrolmentBytes},
      {{"/v1/installations/replace",
        "pssp.push.replace-installation.v1",
        "attestation",
        {"key_id", "app_profile", "endpoint", "endpoint_epoch", "expires_at"}},
       &Registry::replace_installation,
       201,
       kMaxEnrolmentBytes},
      {{"/v1/delegations",
        "pssp.push.delegate.v1",
        "assertion",
        {"installation_handle", "endpoint_epoch", "generation", "broker_id", "subject", "not_before",
         "expires_at"}},
       &Registry::delegate,
       201},
      {{"/v1/installations/endpoint",
        "pssp.push.rotate-endpoint.v1",
        "assertion",
        {"installation_handle", "endpoint_epoch", "new_endpoint_epoch", "endpoint"}},
       &Registry::rotate_endpoint},
      {{"/v1/delegations/revoke",
        "pssp.push.revoke-delegation.v1",
        "assertion",
        {"installation_handle", "broker_id", "generation"}},
       &Registry::revoke_delegation},
      {{"/v1/installations/revoke",
        "pssp.push.revoke-installation.v1",
        "assertion",
        {"installation_handle", "endpoint_epoch", "new_endpoint_epoch"}},
       &Registry::revoke_installation},
  };
  for (const Call& call : calls) {
    if (call.route.path == target) return &call;
  }
  return nullptr;
}

HttpResponse Api::handle(const HttpRequest& request) {
  const Call* call = find_call(request.target);
  HttpResponse response =
      call != nullptr ? run(*call, request) : error_response(404, "not_found", "no such route");
  metrics_.add(Metric::api_requests, {{"route", call != nullptr ? call->route.path : "other"},
                                      {"status", concat(response.status)}});
  return response;
}

HttpResponse Api::run(const Call& call, const HttpRequest& request) {
  if (request.method != "POST") return wrong_method("POST");
  if (request.body.size() > call.max_body_bytes) {
    return error_response(413, "invalid_request", concat("the body exceeds ", call.max_body_bytes, " bytes"));
  }
  if (!is_json_type(request.content_type)) {
    return error_response(415, "invalid_request", "Content-Type must be application/json");
  }
  try {
    const Registry registry(settings_, database_, unix_milliseconds() / 1000);
    json::Object body = json::parse_object(request.body);
    if (call.perform == nullptr) {
      body.allow_only({"v"});
      check_api_version(body);
      return {.body = registry.issue_challenge().dump()};
    }
    const SignedRequest signed_request(call.route, settings_.audience, std::move(body));
    return {.status = call.status, .body = (registry.*call.perform)(signed_request).dump()};
  } catch (const json::Error& error) {
    return error_response(400, "invalid_request", error.what());
  } catch (const InvalidProof& error) {
    return error_response(401, "invalid_attestation", error.what());
  } catch (const ApiError& error) {
    return error_response(error.status(), error.code(), error.what());
  } catch (const DatabaseError& error) {
    return error.is_unique_violation() ? error_response(409, ApiError::conflict().code())
                                       : unavailable(error);
  }
}

HttpResponse Api::handle_health(const HttpRequest& request) {
  if (request.method != "GET") return wrong_method("GET");
  if (request.target == "/metrics")
    return {.body = metrics_.render(), .content_type = "text/plain; version=0.0.4"};
  if (request.target == "/_liveness") return {.body = R"({"status":"alive"})"};
  if (request.target != "/_readiness") return error_response(404, "not_found", "no such route");
  try {
    database_.ping();
    return {.body = R"({"status":"ready"})"};
  } catch (const DatabaseError& error) {
    return unavailable(error);
  }
}

HttpResponse Api::unavailable(const DatabaseError& error) {
  metrics_.add(Metric::database_errors);
  const std::lock_guard lock(log_mutex_);
  outage_log_.write(Clock::now(), log::Level::warning, "a request was refused", {{"error", error.what()}});
  return error_response(503, "temporarily_unavailable");
}

}  // namespace pssp::push_gateway
