#pragma once

#include "push_gateway/api_request.h"
#include "push_gateway/postgres.h"
#include "push_gateway/settings.h"

namespace pssp::push_gateway {

// Installations and their delegations, for one API call: each method returns the body of the response, or
// throws an ApiError, an InvalidProof or a DatabaseError.
class Registry {
 public:
  // `now` is in Unix seconds.
  Registry(const Settings& settings, Database& database, uint64_t now)
      : settings_(settings), database_(database), now_(now) {}

  json::Object issue_challenge() const;
  json::Object enrol(const SignedRequest& request) const;
  // Enrols, and ends the installation that holds the token. A reinstalled app may have its old token, but
  // never the key that could revoke that installation.
  json::Object replace_installation(const SignedRequest& request) const;
  json::Object delegate(const SignedRequest& request) const;
  json::Object rotate_endpoint(const SignedRequest& request) const;
  json::Object revoke_delegation(const SignedRequest& request) const;
  json::Object revoke_installation(const SignedRequest& request) const;

 private:
  struct Installation {
    std::string handle;
    std::string app_profile;
    uint64_t endpoint_epoch = 0;
  };
  // What an enrolment does about a live installation that has its token.
  enum class IfTokenIsHeld { refuse, replace };
  using Change = std::function<void(Connection&, const Installation&)>;

  // Checks the assertion, and makes the change with the installation locked. A change that throws an ApiError
  // must not have written anything.
  void with_assertion(const SignedRequest& request, const Change& change) const;
  void spend_challenge(Connection& connection, const SignedRequest& request) const;
  void check_expiry(const SignedRequest& request, Seconds lifetime) const;
  json::Object enrol_attested(const SignedRequest& request, IfTokenIsHeld if_held) const;
  std::string insert_installation(Connection& connection, const SignedRequest& request,
                                  const std::string& public_key, IfTokenIsHeld if_held) const;

  const Settings& settings_;
  Database& database_;
  uint64_t now_;
};

}  // namespace pssp::push_gateway
