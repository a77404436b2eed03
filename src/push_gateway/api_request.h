#pragma once

#include <initializer_list>

#include "common/base/json.h"

namespace pssp::push_gateway {

// Unwinds the handling of one request. The message, which may be empty, is shown to the caller.
class ApiError : public Failure {
 public:
  static ApiError invalid_request(const std::string& message) { return {400, "invalid_request", message}; }
  // Says nothing about what exists.
  static ApiError not_authorized() { return {404, "not_authorized", ""}; }
  static ApiError conflict() { return {409, "installation_conflict", ""}; }
  static ApiError rate_limited() { return {429, "rate_limited", ""}; }

  unsigned status() const { return status_; }
  std::string_view code() const { return code_; }

 private:
  ApiError(unsigned status, std::string_view code, const std::string& message)
      : Failure(message), status_(status), code_(code) {}

  unsigned status_;
  std::string_view code_;
};

// A call that a device proves with App Attest.
struct SignedRoute {
  std::string_view path;
  std::string_view domain;
  std::string_view proof;                // The member that holds it.
  std::vector<std::string_view> fields;  // In the order of the transcript.
};

// A request whose members are exactly its route's, each well-formed.
class SignedRequest {
 public:
  // Throws json::Error.
  SignedRequest(const SignedRoute& route, std::string_view audience, json::Object body);

  const std::string& text(std::string_view name) const { return body_.string(name); }
  uint64_t integer(std::string_view name) const { return body_.integer(name); }
  // Decodes a member that is hexadecimal or base64.
  std::string bytes(std::string_view name) const;

  // What the device signed: App Attest's client data. It is rebuilt here, so the body's layout does not
  // matter.
  const std::string& transcript() const { return transcript_; }

 private:
  json::Object body_;
  std::string transcript_;
};

// Throws json::Error unless `v` is 1.
void check_api_version(const json::Object& body);

}  // namespace pssp::push_gateway
